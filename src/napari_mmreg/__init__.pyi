from .errors import Cancelled as Cancelled
from .errors import InputError as InputError
from .geometry import BSplineTransform as BSplineTransform
from .geometry import CompositeTransform as CompositeTransform
from .geometry import FieldTransform as FieldTransform
from .geometry import Grid as Grid
from .geometry import Image as Image
from .geometry import LinearTransform as LinearTransform
from .geometry import Transform as Transform
from .geometry import resample as resample
from .parallel import set_threads as set_threads
from .registration import RegistrationSettings as RegistrationSettings
from .registration import Result as Result
from .registration import register as register

__version__: str
