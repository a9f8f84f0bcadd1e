"""Errors, in the service's shape. A refusal is not one of them: it is an action's result."""


class AgentError(Exception):
    """A mistake or an outage, with a stable code, its cause and what to do next."""

    def __init__(self, code: str, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.code}: {self.message}" + (f"\nhint: {self.hint}" if self.hint else "")


class ServiceError(AgentError):
    """The service answered with an error or, when `status` is None, did not answer."""

    def __init__(self, code: str, message: str, hint: str = "", *, status: int | None = None) -> None:
        super().__init__(code, message, hint)
        self.status = status


class OutcomeUnknown(ServiceError):
    """An action may have reached the store, and no try brought back its outcome."""

    def __init__(self, cause: ServiceError) -> None:
        super().__init__(
            "outcome_unknown",
            f"The action may or may not have committed. {cause.message}",
            "Send the same call again, with the same receipt and parameters: it takes effect once at most.",
            status=cause.status,
        )
