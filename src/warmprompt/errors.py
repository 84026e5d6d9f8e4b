"""Every error that warmprompt raises on purpose."""


class WarmpromptError(Exception):
    """The base of all warmprompt errors."""


class PromptError(WarmpromptError, ValueError):
    """A section, a prompt or an option is declared wrongly."""


class RequestError(WarmpromptError, ValueError):
    """A request is malformed, or breaks a provider's rule in strict mode."""


class NoMessagesError(RequestError):
    """A request has only a system prompt, so there is nothing to lay out."""


class StateError(WarmpromptError, ValueError):
    """A dumped conversation is damaged, or comes from a newer release."""


class LogError(WarmpromptError, ValueError):
    """A request log cannot be used at all."""
