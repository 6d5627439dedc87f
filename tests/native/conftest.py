import pytest

from tests.native.fixtures import family_fixture, random_fixtures
from tests.support import FAMILIES, FULL, available

# Each kind of model, grammar and normalizer.
KINDS = ("gpt2", "qwen2.5", "gpt-oss", "deepseek-v3", "llama2", "t5", "bert-uncased")


@pytest.fixture(scope="package")
def families(tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    return [family_fixture(folder, family, 150_000) for family in (FAMILIES if FULL else available(*KINDS))]


@pytest.fixture(scope="package")
def small(tmp_path_factory):
    return random_fixtures(tmp_path_factory.mktemp("random"), 0, 200 if FULL else 20)
