"""What a client may ask, and the errors that it gets, in the shapes of OpenAI's API."""

from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError
from starlette.responses import JSONResponse

from tandem.datasets.conversation import Prompt
from tandem.datasets.fields import read_messages, whole_prompt

MODEL = "champion"
Body = TypeVar("Body", bound=BaseModel)
_KINDS = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}


class Refusal(Exception):
    def __init__(self, status: int, message: str, code: str, param: str | None = None) -> None:
        kind = _KINDS.get(status, "invalid_request_error")
        self.status = status
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}

    def response(self) -> JSONResponse:
        return JSONResponse(
            self.body, self.status, {"Retry-After": "1"} if self.status == 429 else {}
        )


class Asked(BaseModel):
    """A setting that would change the answer and is not supported has one allowed value."""

    model_config = ConfigDict(allow_inf_nan=False)

    model: str = MODEL
    messages: list[dict[str, Any]] = Field(min_length=1)
    tools: list[dict[str, Any]] | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    seed: int | None = None
    stop: str | list[str] | None = None
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    tool_choice: Literal["auto", "none"] | None = None
    response_format: dict[Literal["type"], Literal["text"]] | None = None
    n: Literal[1] | None = None
    logprobs: Literal[False] | None = None
    logit_bias: dict[str, float] | None = Field(None, max_length=0)
    frequency_penalty: float | None = Field(None, ge=0, le=0)
    presence_penalty: float | None = Field(None, ge=0, le=0)

    @property
    def stops(self) -> list[str]:
        return list(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop or []))

    def prompt(self) -> Prompt:
        """As the same row in a file gives it."""
        try:
            messages = read_messages(self.messages, "user")
            if messages[-1].role == "assistant":
                raise ValueError("the last message is the assistant's, so nothing is asked.")
            if not any(message.text.strip() for message in messages):
                raise ValueError("they are empty.")
            prompt = whole_prompt(messages, {"tools": self.tools})
        except ValueError as error:
            raise Refusal(400, f"messages: {error}", "invalid_value", "messages") from None
        return prompt.strip() if isinstance(prompt, str) else prompt


class Feedback(BaseModel):
    model_config = ConfigDict(extra="forbid")  # or a misspelt correction would be lost

    id: str
    score: float | None = Field(None, ge=0, le=1)
    correction: JsonValue = None


def read_body(kind: type[Body], body: bytes) -> Body:
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0]) if first["loc"] else None
        raise Refusal(400, f"{name or 'body'}: {first['msg']}.", "invalid_value", name) from None


def require_model(name: str) -> None:
    if name != MODEL:
        raise Refusal(404, f"The only model is '{MODEL}'.", "model_not_found", "model")
