"""The download for macOS and Arm, against a local server."""

import os
import platform

import pytest

from mcpfleet.apps.dev.binaries import KUBERNETES, PROGRAMS, control_plane_programs
from mcpfleet.apps.dev.errors import DevError
from tests.support.envtest import serve_releases

FIRST = f"v{KUBERNETES}.0"


@pytest.fixture
def releases(tmp_path, monkeypatch):
    with serve_releases(tmp_path / "site") as releases:
        monkeypatch.setenv("MCPFLEET_ENVTEST_INDEX", releases.index)
        monkeypatch.setenv("MCPFLEET_CACHE_DIR", str(tmp_path / "cache"))
        monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
        pretend(monkeypatch, "Darwin", "arm64")
        yield releases


def pretend(monkeypatch, system, machine):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)


def programs(content="program"):
    return dict.fromkeys(PROGRAMS, content)


def refusal():
    with pytest.raises(DevError) as error:
        control_plane_programs()
    assert "KUBEBUILDER_ASSETS" in str(error.value)
    assert "mcpfleet run --local --namespace" in str(error.value)
    return str(error.value)


@pytest.mark.parametrize(
    ("system", "machine", "expected"),
    [
        ("Darwin", "arm64", "darwin-arm64"),
        ("Darwin", "x86_64", "darwin-amd64"),
        ("Linux", "aarch64", "linux-arm64"),
    ],
)
def test_each_platform_gets_its_newest_patch_release(
    releases, monkeypatch, capsys, system, machine, expected
):
    for version in (f"v{KUBERNETES}.10", f"v{KUBERNETES}.9", f"v{KUBERNETES}.11-rc.0", "v1.99.0"):
        for each in ("darwin-arm64", "darwin-amd64", "linux-arm64", "linux-amd64"):
            releases.publish(version, each, programs(f"{version} {each}"))
    pretend(monkeypatch, system, machine)
    folder = control_plane_programs()
    for name in PROGRAMS:
        assert (folder / name).read_text() == f"v{KUBERNETES}.10 {expected}"
        assert os.access(folder / name, os.X_OK)
    assert f"Downloading Kubernetes {KUBERNETES}" in capsys.readouterr().err


def test_it_downloads_once(releases):
    archive = releases.publish(FIRST, "darwin-arm64", programs())
    folder = control_plane_programs()
    archive.unlink()
    assert control_plane_programs() == folder


def test_a_damaged_archive_is_refused_and_the_next_try_starts_over(releases):
    archive = releases.publish(FIRST, "darwin-arm64", programs())
    whole = archive.read_bytes()
    archive.write_bytes(whole[:-10])
    assert "does not match its checksum" in refusal()
    archive.write_bytes(whole)
    assert (control_plane_programs() / "etcd").read_text() == "program"


def test_an_archive_that_lacks_a_program_is_not_kept(releases):
    releases.publish(FIRST, "darwin-arm64", {"etcd": "", "kubectl": ""})
    assert "has no kube-apiserver" in refusal()
    releases.publish(FIRST, "darwin-arm64", programs())
    assert (control_plane_programs() / "kube-apiserver").exists()


def test_only_the_programs_are_unpacked(releases, tmp_path):
    releases.publish(FIRST, "darwin-arm64", programs() | {"../../../stray": "", "README": ""})
    assert {path.name for path in control_plane_programs().glob("[!.]*")} == set(PROGRAMS)
    assert not list(tmp_path.rglob("stray"))


def test_each_failure_names_its_cause(releases):
    assert f"{releases.index} cannot be read (HTTP Error 404" in refusal()
    (releases.folder / "envtest-releases.yaml").write_text("<html>Sign in to use this network</html>")
    assert "is not a list of envtest releases" in refusal()
    releases.publish(FIRST, "linux-amd64", programs())
    assert f"lists no Kubernetes {KUBERNETES} for darwin-arm64" in refusal()
    releases.publish(FIRST, "darwin-arm64", programs()).unlink()
    assert "404" in refusal()


def test_a_folder_of_the_users_own_needs_no_download(releases, monkeypatch, tmp_path):
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    assert "has no etcd, kube-apiserver, kubectl" in refusal()
    for name in PROGRAMS:
        (tmp_path / name).touch(0o755)
    assert control_plane_programs() == tmp_path
