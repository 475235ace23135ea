"""Runs as a test's command: uses the GPUs that it sees, and writes down which those were.

`look.py DIRECTORY COMPANY PROBE_SCRIPT PROBE_ARGUMENT... [pool=NAME]`. It writes a
`sightings.Sighting` to DIRECTORY, and stays until tests of COMPANY pools have written theirs.
"""

import ctypes
import json
import os
import runpy
import sys
import time

_SECONDS_FOR_COMPANY = 30


def use_gpus(probe_script: str, options: dict[str, list[str]]) -> dict[str, object]:
    probe = runpy.run_path(probe_script)
    try:
        runtime = probe["load_runtime"](options["api"][0], options.get("libraries", []))
    except probe["NotPassed"] as verdict:
        return {"error": str(verdict)}
    seen: dict[str, object] = {"library": runtime.path}
    try:
        seen["count"] = count = runtime.count()
        if count != int(options["gpus"][0]):
            return seen  # The others may be somebody else's.
        seen["addresses"] = addresses = list[str]()
        for ordinal in range(count):
            word, words = int.from_bytes(os.urandom(4), sys.byteorder) | 1, probe["_WORDS"]
            host = ctypes.create_string_buffer(4 * words)
            addresses.append(runtime.fill_and_read(ordinal, word, host))
            if host.raw != word.to_bytes(4, sys.byteorder) * words:
                seen["error"] = "the GPU gave back other data than was written"
    except probe["NotPassed"] as verdict:
        seen["error"] = str(verdict)
    return seen


def wait_for_company(directory: str, pools: int) -> None:
    """Or the pool that loads first could take every test, and leave a GPU untried."""
    while True:
        files = [entry for entry in os.scandir(directory) if entry.name.endswith(".json")]
        waited = time.time() - min(entry.stat().st_mtime for entry in files)
        if len({f.name.partition(".")[0] for f in files}) >= pools or waited > _SECONDS_FOR_COMPANY:
            return
        time.sleep(0.05)


def main(directory: str, company: str, probe_script: str, *arguments: str) -> int:
    options: dict[str, list[str]] = {}
    for key, _, value in (argument.partition("=") for argument in arguments):
        options.setdefault(key, []).append(value)
    pool = options.get("pool", [os.environ.get("GPUSHARD_GPU", "")])[0]
    endings = ("_VISIBLE_DEVICES", "_DEVICE_ORDINAL", "GPUSHARD_GPU")
    variables = {name: value for name, value in os.environ.items() if name.endswith(endings)}
    seen = {"pool": pool, "variables": variables, **use_gpus(probe_script, options)}
    path = os.path.join(directory, f"{pool}.{os.getpid()}")
    with open(path, "w") as file:
        json.dump(seen, file)
    os.replace(path, f"{path}.json")
    print(json.dumps(seen), flush=True)
    wait_for_company(directory, int(company))
    return int("error" in seen or "addresses" not in seen)


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))  # The runtime's exit handlers can hang on a sick GPU.
