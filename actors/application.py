"""The hooks through which an application extends the conf and the intake."""

from collections.abc import Iterable, Mapping

from attrs import frozen


class Invalid(ValueError):
    """Raised by an intake validator to refuse an item. `field` is the dotted name of what is wrong."""

    def __init__(self, field: str, message: str, code: str = "invalid") -> None:
        super().__init__(f"{field}: {message}" if field else message)
        self.field = field
        self.code = code


@frozen
class Application:
    """What `application: module:name` in the registry points to."""

    plant_settings: type | None = None
    """An attrs class of the keys that plant files may hold besides the runtime's. Checked at load."""

    side_effects: Mapping[str, Iterable[str]] = {}
    """For a route's name, exactly the side-effect ports that it must reach. Any other conf is refused."""
