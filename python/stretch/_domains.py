"""What a domain file may raise."""


class Invalid(Exception):
    """Raised by validate(), to say why a text is no question."""
