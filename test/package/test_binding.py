"""The binding that is compiled at import. tools/check_install does it with a real compiler."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from targets import ROOT

import torch_multinomial as tm
from torch_multinomial._loading import binding as _binding

SAMPLE = (
    "import torch, torch_multinomial as tm; print(tm.multinomial(torch.tensor([0., 1.]), 1).item())"
)

# Logs its call, does what a test asks for, and hands over the binding that this process loaded.
COMPILER = """#!/bin/sh
for output; do :; done
echo "$output" >> "{log}"
{before}
cp "{built}/$(basename "$output")" "$output"
"""


class Site:
    """An install whose binding is yet to be compiled."""

    def __init__(self, folder):
        self.folder = folder
        self.package = folder / "site packages/torch_multinomial"
        self.cache = folder / "caché $1"
        self.log = folder / "log"
        skipped = shutil.ignore_patterns("_native", "binding-*", "libemulator.so")
        shutil.copytree(Path(tm.__file__).parent, self.package, ignore=skipped)
        shutil.copytree(tm.build_config()["kernels"], self.package / "_native", ignore=skipped)
        self.set_compiler()

    def set_compiler(self, before=""):
        built = Path(tm.build_config()["library"]).parent
        (self.folder / "cxx").write_text(COMPILER.format(log=self.log, before=before, built=built))
        (self.folder / "cxx").chmod(0o755)

    def start(self, *arguments, cwd=None, **environment):
        own = {
            "PYTHONPATH": str(self.package.parent),
            "TORCH_EXTENSIONS_DIR": str(self.cache),
            "CXX": str(self.folder / "cxx"),
        }
        return subprocess.Popen(
            [sys.executable, "-W", "ignore", *(arguments or ["-c", SAMPLE])],
            env=os.environ | own | environment,
            cwd=cwd or self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def run(self, *arguments, **options):
        return self.start(*arguments, **options).communicate(timeout=120)

    def builds(self):
        return self.log.read_text().count(_binding.LIBRARY) if self.log.exists() else 0

    def cached(self):
        return [path.name for path in self.cache.glob("torch_multinomial/*") if path.is_dir()]


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.mark.slow
def test_eight_ranks_compile_once_and_say_so_in_one_line(site):
    site.set_compiler("sleep 3")
    results = [rank.communicate(timeout=200) for rank in [site.start() for _ in range(8)]]
    assert [output for output, _ in results] == ["1\n"] * 8
    (line,) = "".join(errors for _, errors in results).splitlines()
    assert f"compiling its binding for torch {torch.__version__}" in line
    assert site.builds() == 1


def test_build_command_serves_an_image_without_a_compiler(site):
    output, _ = site.run("-m", "torch_multinomial", "build")
    assert Path(output.strip()).is_relative_to(site.cache)
    assert site.run(CXX="no-such-compiler") == ("1\n", "")


def test_another_torch_gets_a_binding_of_its_own(site):
    assert site.run()[0] == "1\n"
    assert site.run("-c", f"import torch; torch.__version__ = '2.99.0'; {SAMPLE}")[0] == "1\n"
    assert site.builds() == len(site.cached()) == 2
    _, error = site.run("-c", f"import torch; torch.__version__ = '2.10.1'; {SAMPLE}")
    assert "ImportError: torch_multinomial needs torch 2.11 or later, but found 2.10.1" in error


def test_killed_build_leaves_nothing_in_the_way(site):
    site.set_compiler('echo half > "$output"; sleep 100')
    process = site.start()
    while site.builds() == 0:
        assert process.poll() is None
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    site.set_compiler()
    assert site.run()[0] == "1\n"
    assert len(site.cached()) == 1


def test_full_disk_is_reported_and_leaves_nothing(site):
    site.set_compiler(
        'echo half > "$output"; echo half > /dev/full || { cp "$0" /dev/full; exit; }'
    )
    _, error = site.run()
    assert "ImportError: torch_multinomial could not compile" in error
    assert "No space left on device" in error
    assert "TORCH_EXTENSIONS_DIR" in error
    assert site.cached() == []
    site.set_compiler()
    assert site.run()[0] == "1\n"


@pytest.mark.parametrize("name", [_binding.LIBRARY, _binding.MODULE])
@pytest.mark.parametrize("share", [0, 0.5, 0.999])
@pytest.mark.slow
def test_binding_that_was_cut_short_is_compiled_again(site, name, share):
    assert site.run()[0] == "1\n"
    (path,) = site.cache.glob(f"*/*/{name}")
    os.truncate(path, int(share * path.stat().st_size))
    assert site.run()[0] == "1\n"
    assert site.builds() == 2


def test_a_direct_entry_that_does_not_compile_fails_the_import(site):
    site.set_compiler(f'case "$output" in *{_binding.MODULE}) echo no such API; exit 1;; esac')
    _, error = site.run()
    assert "could not compile its binding" in error and "no such API" in error
    assert site.cached() == []


def test_what_is_missing_is_named_with_its_remedy(site):
    _, error = site.run(CXX="no-such-compiler")
    assert "ImportError" in error
    assert "a C++ compiler (no-such-compiler) was not found. Install g++" in error

    no_headers = "import torch, sysconfig; sysconfig.get_path = lambda *_, **__: '/nowhere'"
    _, error = site.run("-c", f"import ninja; {no_headers}; {SAMPLE}")
    assert "Python's headers are not in /nowhere. Install them" in error

    # Beneath a file, which stops root too.
    _, error = site.run(TORCH_EXTENSIONS_DIR=str(site.folder / "cxx/cache"))
    assert "ImportError: torch_multinomial must compile its binding" in error
    assert "Not a directory" in error
    assert "Set TORCH_EXTENSIONS_DIR" in error


def test_unbuilt_clone_uses_the_installed_kernels_if_they_are_its_own(site):
    clone = site.folder / "clone"
    shutil.copytree(ROOT / "csrc", clone / "csrc")
    shutil.copytree(
        site.package, clone / "torch_multinomial", ignore=shutil.ignore_patterns("_native")
    )
    assert f"kernels: {site.package}/_native" in site.run("-m", "torch_multinomial", cwd=clone)[0]
    (clone / "csrc/core/philox.h").write_text("")
    assert "whose source differs from the build" in site.run(cwd=clone)[1]
    assert f"has not been built. Run `pip install {clone}`" in site.run(cwd=clone, PYTHONPATH="")[1]


@pytest.mark.parametrize("user_cache", ["", "/some/cache"])
def test_cache_lies_in_torchs_extensions_folder(monkeypatch, user_cache):
    from torch.utils.cpp_extension import get_default_build_root

    monkeypatch.delenv("TORCH_EXTENSIONS_DIR", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    if user_cache:
        monkeypatch.setenv("XDG_CACHE_HOME", user_cache)
    assert _binding.cache_folder().parent.resolve() == Path(get_default_build_root())
