"""Many texts from one model, local or behind an endpoint. Nothing is written twice."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tandem.datasets.conversation import Prompt
from tandem.lm.endpoint import Endpoint, Endpoints, split_endpoint
from tandem.lm.model import LanguageModel, load_frozen
from tandem.lm.sampling import Request, Then, Written, sample
from tandem.lm.server import CUT_OFF, Reply, after_thinking

LOADED_AT_ONCE = 2


class Key(NamedTuple):
    name: str
    adapter: Path | None
    max_tokens: int
    int8: bool = False


class Writers:
    """A text depends on its batch in the last digits, so none is stored beyond this object."""

    def __init__(self, endpoints: Endpoints, cache: Path) -> None:
        self._settings, self._cache = endpoints, cache
        self._loaded: dict[Key, LanguageModel] = {}
        self._endpoints: dict[str, Endpoint] = {}
        self._written: dict[tuple[Key, int], dict[Request, Written]] = {}
        self.too_long: set[Prompt] = set()  # such a prompt gets an empty text, as if clipped

    def write(self, key: Key, requests: Sequence[Request], tokens: int) -> list[Written]:
        known = self._written.setdefault((key, tokens), {})
        if new := [request for request in dict.fromkeys(requests) if request not in known]:
            if split_endpoint(key.name):
                known.update(zip(new, self._ask(key.name, new), strict=True))
            else:
                lm = self.local(key)
                whole = [request for request in new if lm.fits(request.prompt, tokens)]
                known.update(dict.fromkeys(new, Written("", clipped=True)))
                known.update(zip(whole, sample(lm, whole, tokens), strict=True))
                self.too_long |= {x.prompt for x in new} - {x.prompt for x in whole}
        return [known[request] for request in requests]

    def speak(self, key: Key, tokens: int, asked: Sequence[Request], thens: Sequence[Then]) -> None:
        """A `Speaker`, given its first two arguments."""
        if not split_endpoint(key.name):
            sample(self.local(key), asked, tokens, thens)
            return
        for then, written in zip(thens, self.write(key, asked, tokens), strict=True):
            then(written._replace(text=written.text.strip()))

    def forget(self) -> None:
        """Frees the texts so far. The models stay loaded."""
        self._written.clear()
        self.too_long.clear()

    def local(self, key: Key) -> LanguageModel:
        if (lm := self._loaded.pop(key, None)) is None:
            if len(self._loaded) == LOADED_AT_ONCE:
                del self._loaded[next(iter(self._loaded))]
            lm = load_frozen(*key)
        self._loaded[key] = lm
        return lm

    def _ask(self, name: str, requests: list[Request]) -> list[Written]:
        if name not in self._endpoints and (where := split_endpoint(name)):
            self._endpoints[name] = Endpoint(*where, self._settings, self._cache)

        def ask(request: Request) -> Reply:
            hot = {"temperature": request.temperature, "seed": request.seed % 2**31}
            sampling = hot if request.temperature else {}
            return self._endpoints[name].reply(request.prompt, "chat", None, **sampling)

        replies = self._endpoints[name].each(ask, requests)
        return [Written(after_thinking(x.text), x.flaw == CUT_OFF) for x in replies]
