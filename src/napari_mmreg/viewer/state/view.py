"""What the user chose to see of a run."""

from enum import StrEnum

from psygnal import EventedModel


class Compare(StrEnum):
    FUSION = "Colour fusion"
    CHECKERBOARD = "Checkerboard"
    BOTH = "Fusion and checkerboard"
    SWIPE = "Swipe"
    SPYGLASS = "Spyglass"
    EDGES = "Edges"
    SUBTRACTION = "Subtraction"
    SIDE_BY_SIDE = "Side by side"
    FIXED = "Fixed alone"
    MOVING = "Moving alone"
    OFF = "Off"


class Colours(StrEnum):
    AUTOMATIC = "Colours to suit"
    COMPLEMENTARY = "Green and magenta"
    MOVING_HOT = "Moving hot on grey"
    FIXED_HOT = "Fixed hot on grey"


class Lines(StrEnum):
    OFF = "No lines"
    GRID = "Deformed grid"
    ARROWS = "Arrows"


class Map(StrEnum):
    OFF = "No map"
    MAGNITUDE = "Movement"
    JACOBIAN = "Size change"
    UNCERTAINTY = "Error bound"


class View(EventedModel, validate_assignment=True):
    compare: Compare = Compare.FUSION
    colours: Colours = Colours.AUTOMATIC
    blend: int = 50
    """Of the fusion: 0 shows only the fixed scan, and 100 only the others."""
    others: bool = True
    """Whether the fusion includes the further scans that are aligned to the same fixed one."""
    contours: bool = True
    lines: Lines = Lines.OFF
    map: Map = Map.OFF
    tiles: int = 8
    """Of the checkerboard; the spyglass is a tile in radius."""
    before: bool = False
    with_pose: bool = False
    """Whether lines and movement include the overall shift and turn."""

    @property
    def grey(self) -> Compare:
        """The comparison for a colour map, which other colours would mix with, and side by side has no place for."""
        unfit = Compare.FUSION, Compare.BOTH, Compare.EDGES, Compare.SUBTRACTION, Compare.SIDE_BY_SIDE
        return Compare.FIXED if self.compare in unfit else self.compare

    def show_only(self, compare: Compare) -> None:
        self.compare, self.lines, self.map = compare, Lines.OFF, Map.OFF
