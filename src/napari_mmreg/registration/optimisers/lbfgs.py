"""Limited-memory BFGS (Nocedal 1980) for costs that are re-estimated as the search goes on.

scipy's would drop its memory at each re-estimate, and works in float64 with several copies of a large vector a step.
"""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg.blas import saxpy

Evaluate = Callable[[np.ndarray], tuple[float, np.ndarray]]
_BACKTRACKS = 4


class Descent:
    """Minimises `evaluate`, which returns a cost and its gradient for a float32 vector `x`.

    The variables should be scaled so that the Hessian is near the identity. `reach(step)` measures a step, which is
    shortened to a reach of 1.
    """

    def __init__(self, evaluate: Evaluate, x: np.ndarray, reach: Callable[[np.ndarray], float], memory: int) -> None:
        self.evaluate, self.x, self.reach = evaluate, x, reach
        self._history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=memory)

    def _direction(self, gradient: np.ndarray) -> np.ndarray:
        direction, alphas = -gradient, []
        for step, change, curvature in reversed(self._history):
            alphas.append(float(step @ direction) / curvature)
            direction = saxpy(change, direction, a=-alphas[-1])
        if self._history:
            _, change, curvature = self._history[-1]
            direction *= curvature / float(change @ change)
        for (step, change, curvature), alpha in zip(self._history, reversed(alphas), strict=True):
            direction = saxpy(step, direction, a=alpha - float(change @ direction) / curvature)
        return direction

    def steps(self, count: int, tolerance: float = 0.0) -> Iterator[None]:
        """Take up to `count` steps, yielding after each. Stop when none helps, or one reaches less than `tolerance`."""
        cost, gradient = self.evaluate(self.x)
        for _ in range(count):
            step = self._direction(gradient)
            reach = self.reach(step)
            if reach > 1:
                step /= reach
            for _ in range(_BACKTRACKS):
                slope, trial = float(gradient @ step), self.x + step
                trial_cost, trial_gradient = self.evaluate(trial)
                if trial_cost < cost + 1e-4 * slope:
                    break
                step *= np.clip(-slope / (2 * (trial_cost - cost - slope) + 1e-30), 0.1, 0.5).item()
            else:
                return
            change = trial_gradient - gradient
            if (curvature := float(step @ change)) > 0:
                self._history.append((step, change, curvature))
            self.x, cost, gradient = trial, trial_cost, trial_gradient
            yield
            if reach < tolerance and len(self._history) > 2:
                return
