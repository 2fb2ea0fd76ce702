"""magicgui controls for the fields of a settings model."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

from magicgui import widgets
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from qtpy.QtWidgets import QComboBox, QWidget

from napari_mmreg.viewer.widgets.controls import narrow


class _Subset(widgets.Container):
    """A tick box for each choice. No tick stands for None."""

    def __init__(self, choices: Sequence[str]) -> None:
        boxes = [widgets.CheckBox(name=choice, text=choice) for choice in choices]
        super().__init__(widgets=boxes, layout="horizontal", labels=False)
        self.margins = (0, 0, 0, 0)

    @property
    def value(self) -> tuple[str, ...] | None:
        return tuple(box.name for box in self if box.value) or None

    @value.setter
    def value(self, chosen: Sequence[str] | None) -> None:
        for box in self:
            box.value = box.name in (chosen or ())


class _Text(widgets.LineEdit):
    """For the model to parse. Empty stands for None, and commas separate the members of a tuple."""

    many = False

    @property
    def value(self) -> Any:
        text = self.native.text().strip()
        return ([part.strip() for part in text.split(",")] if self.many else text) if text else None

    @value.setter
    def value(self, value: Any) -> None:
        self.native.setText("" if value is None else ", ".join(map(str, value)) if self.many else str(value))


def _control(field: FieldInfo, choices: Collection[str] | None) -> Any:
    kind, parts = field.annotation, get_args(field.annotation)
    if isinstance(choices, Mapping):
        return widgets.ComboBox(choices=[(label, value) for value, label in choices.items()])
    if choices is not None or get_origin(kind) is Literal:
        return widgets.ComboBox(choices=list(choices or parts))
    for members in (get_args(part)[0] for part in (kind, *parts) if get_origin(part) is tuple):
        if get_origin(members) is Literal:
            return _Subset(get_args(members))
    if kind is bool:
        return widgets.CheckBox(text="")
    if kind is int or (kind is float and (field.default == 0 or abs(field.default) >= 0.1)):
        bounds = {name: getattr(rule, name) for rule in field.metadata for name in ("ge", "le") if hasattr(rule, name)}
        spin = widgets.SpinBox if kind is int else widgets.FloatSpinBox
        return spin(min=bounds.get("ge", -(10**9)), max=bounds.get("le", 10**9))
    text = _Text()
    text.many = tuple in map(get_origin, (kind, *parts))
    text.native.setPlaceholderText("automatic")
    return text


class SettingsForm:
    """One control per field, with the field's description as its tooltip.

    `choices` makes text fields into lists; a mapping gives each value its label.
    """

    def __init__(self, model: type[BaseModel], choices: Mapping[str, Collection[str]] | None = None) -> None:
        self.model, self.controls = model, {}
        for name, field in model.model_fields.items():
            control = self.controls[name] = _control(field, (choices or {}).get(name))
            control.value, control.tooltip = field.get_default(call_default_factory=True), field.description
            if isinstance(control.native, QComboBox):
                narrow(control.native)
        if hasattr(model, "unused"):
            for control in self.controls.values():
                control.changed.connect(self._grey_out)
            self._grey_out()

    def rows(self, *names: str, others: bool = False) -> dict[str, QWidget]:
        """Rows for `controls.form`: of the named fields or, with `others`, of all the rest."""
        chosen = [name for name in self.controls if name not in names] if others else names
        return {self._label(name): self.controls[name].native for name in chosen}

    def _label(self, name: str) -> str:
        return self.model.model_fields[name].title or name.replace("_mm", " (mm)").replace("_", " ").capitalize()

    def settings(self) -> Any:
        """The model, which raises `InputError` for a bad value. Fields that are greyed out keep their defaults."""
        unused = self._unused()
        return self.model(**{name: control.value for name, control in self.controls.items() if name not in unused})

    def _unused(self) -> Collection[str]:
        """A model may say, in a method `unused`, which fields its other values leave without effect."""
        draft = self.model.model_construct(**{name: control.value for name, control in self.controls.items()})
        return getattr(draft, "unused", tuple)()

    def _grey_out(self) -> None:
        unused = self._unused()
        for name, control in self.controls.items():
            control.enabled = name not in unused
