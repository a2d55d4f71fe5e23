"""Downloads the files of one revision of a model on the Hugging Face Hub."""

import contextlib
import re
from pathlib import Path

from uqjax.errors import InputError
from uqjax.machine.progress import is_shown
from uqjax.models.hub_config import CONFIG

_FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")


def is_hub_name(text: str) -> bool:
    """Whether a path that does not exist reads as `OWNER/MODEL` or `OWNER/MODEL@REVISION`."""
    match = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*(@\w[\w./-]*)?", text)
    if not match or text.endswith(_FILE_SUFFIXES):
        return False
    # The mistyped path of a run must not be sent to the Hub. The commands put runs under runs/.
    return bool(match[2]) or not (match[1] == "runs" or Path(match[1]).exists())


class HubModel:
    """A model on the Hub. All its files come from one commit, even if the branch moves on."""

    def __init__(self, text: str) -> None:
        self.name, _, self._revision = text.partition("@")
        if (config := self.find(CONFIG)) is None:
            raise InputError(
                f"{self.name} on the Hugging Face Hub has no {CONFIG}. uqjax reads models of timm "
                "and transformers."
            )
        self._revision = config.parent.name  # The cache's layout is snapshots/COMMIT/FILE.

    @property
    def source(self) -> str:
        """The name that gives these same files in future."""
        return f"{self.name}@{self._revision}"

    def _is_known_to_lack(self, file: str, error: Exception) -> bool:
        """Whether a mirror has said that there is no such file, or the Hub once did."""
        from huggingface_hub import try_to_load_from_cache

        status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
        cached = try_to_load_from_cache(self.name, file, revision=self._revision)
        return file != CONFIG and (status == 404 or not isinstance(cached, str | None))

    def find(self, file: str) -> Path | None:
        """Downloads a file, unless it is cached. Returns None if the model has no such file."""
        from huggingface_hub import errors, hf_hub_download, utils

        name = self.name
        try:
            with contextlib.ExitStack() as restore:
                if not (is_shown() or utils.are_progress_bars_disabled()):
                    utils.disable_progress_bars()
                    restore.callback(utils.enable_progress_bars)
                return Path(hf_hub_download(name, file, revision=self._revision or None))
        except errors.GatedRepoError as error:
            raise InputError(
                f"{name} is gated. Accept its terms at https://huggingface.co/{name}, and then set "
                "HF_TOKEN to your access token."
            ) from error
        except errors.RepositoryNotFoundError as error:
            raise InputError(
                f"There is no path {name}, and the Hugging Face Hub has no model of that name. "
                "Check its spelling. If it is private, set HF_TOKEN to your access token."
            ) from error
        except errors.RevisionNotFoundError as error:
            raise InputError(
                f"{name} on the Hugging Face Hub has no revision {self._revision}. Give a branch, "
                "a tag or a commit after the @."
            ) from error
        except Exception as error:  # The kinds vary with the version and its HTTP client.
            is_local = isinstance(error, errors.LocalEntryNotFoundError)
            if isinstance(error, errors.EntryNotFoundError) and not is_local:
                return None
            if self._revision and self._is_known_to_lack(file, error):
                return None
            asked = self.source if self._revision else name
            raise InputError(
                f"There is no path {asked}, and the Hugging Face Hub gave no {file} for that name "
                f"({type(error.__cause__ or error).__name__}). Check the name and the network. "
                "Offline, give a folder with the model's .safetensors and .json files."
            ) from error
