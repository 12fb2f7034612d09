import pickle

import pytest

from tests import jobs

VERSION_1_FIELDS = {
    jobs.operator: "relative_error validation_error parameters steps seconds settings model",
    jobs.match: "scores holdout parameters steps copies seconds model",
}


@pytest.mark.parametrize("job", VERSION_1_FIELDS)
def test_a_pickled_result_with_the_fields_of_version_1_still_prints(job):
    result = job(steps=1)
    for name in set(vars(result)) - set(VERSION_1_FIELDS[job].split()):
        del vars(result)[name]
    assert "steps=1," in repr(pickle.loads(pickle.dumps(result)))
