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
from .io import Labels as Labels
from .io import Points as Points
from .io import list_images as list_images
from .io import read_image as read_image
from .io import read_label_layers as read_label_layers
from .io import read_labels as read_labels
from .io import read_points as read_points
from .io import read_transform as read_transform
from .io import write_image as write_image
from .io import write_labels as write_labels
from .io import write_points as write_points
from .io import write_transform as write_transform
from .parallel import set_threads as set_threads
from .registration import RegistrationSettings as RegistrationSettings
from .registration import Result as Result
from .registration import register as register

__version__: str
