"""Bounds the work and the text of one submission, and sees early that a large one would pass the bounds."""

from collections.abc import Sized

from ..macros import Macros

MAX_STEPS = 200_000_000
MAX_LENGTH = 1 << 30

# The rate is measured anew after so much of either, which takes a second or two.
_STEPS_PER_CHECK = 1_000_000
_LENGTH_PER_CHECK = 16 << 20
# Later items may be shorter, so a forecast of the length has to pass its limit by this factor.
_LENGTH_MARGIN = 1.5
_CHARACTERS_PARSED_PER_STEP = 2


class Budget:
    """`jobs` are those made so far, and `expected_jobs` how many there will be in the end, at least."""

    def __init__(self, macros: Macros) -> None:
        self.jobs: Sized = ()
        self.expected_jobs = 0
        self._macros = macros
        self._length = 0
        self._jobs_at_check = self._steps_at_check = self._length_at_check = 0

    def spend(self, length: int) -> None:
        """Counts one expanded value. Raises ValueError with a cause and a remedy."""
        self._length += length
        if (
            self._length - self._length_at_check > _LENGTH_PER_CHECK
            or self._macros.steps - self._steps_at_check > _STEPS_PER_CHECK
        ):
            self._check()

    def count_parsing(self, expression: str) -> None:
        self._macros.steps += len(expression) // _CHARACTERS_PARSED_PER_STEP

    def _check(self) -> None:
        done, steps, length = len(self.jobs), self._macros.steps, self._length
        periods_left = (self.expected_jobs - done) / max(1, done - self._jobs_at_check)
        if steps + periods_left * (steps - self._steps_at_check) > MAX_STEPS:
            raise ValueError(
                f"{self.expected_jobs:,} jobs like these take over {MAX_STEPS:,} macro references to expand. "
                "Look for macros that repeat one another, or submit fewer at a time."
            )
        if length + periods_left * (length - self._length_at_check) / _LENGTH_MARGIN > MAX_LENGTH:
            raise ValueError(
                f"{self.expected_jobs:,} jobs like these add up to over {MAX_LENGTH >> 30} GiB of values. "
                "Look for macros that repeat one another, or submit fewer at a time."
            )
        self._jobs_at_check, self._steps_at_check, self._length_at_check = done, steps, length
