"""Real footage and test models, as fixtures that skip if they are absent."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from vista.io.face_tables import read_faces

ROOT = Path(__file__).resolve().parent.parent

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    directory = ROOT.parent / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the real test footage is not beside the checkout")
    return directory


@pytest.fixture(scope="session")
def models():
    directory = Path(os.environ.get("VISTA_MODELS", ROOT / ".cache" / "models"))
    if not all(
        (directory / name).exists() for name in ("retinaface-mobile.pth", "edgeface.pt", "sface.onnx", "facenet.pt")
    ):
        pytest.skip("no test models: VISTA_MODELS must hold the light detector, EdgeFace, SFace and FaceNet")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VISTA_MODELS", str(directory))
        yield directory


@pytest.fixture(scope="session")
def reel(shared):
    return read_faces(shared / "reel.faces.parquet")


@pytest.fixture(scope="session")
def scene(shared):
    return read_faces(shared / "scene.faces.parquet")


@pytest.fixture(scope="session")
def template_directory(tmp_path_factory):
    """An archive of one video, for tests to copy."""
    from archive_helpers import add_tables, make_faces

    directory = tmp_path_factory.mktemp("template") / "out"
    add_tables(directory, make_faces())
    return directory
