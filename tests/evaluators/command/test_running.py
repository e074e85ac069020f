import shutil
from pathlib import Path

import pytest

MOCHA = shutil.which("mocha")
SUITE = """\
const assert = require('assert'), { a, b, c } = require('../values.js');
describe('values', () => {
  it('a', () => assert(a));
  it('b', () => assert(b));
  it('c', () => assert(c));
});
"""


@pytest.mark.slow
@pytest.mark.skipif(not MOCHA, reason="mocha is not on the PATH")
def test_under_mocha_an_attempt_that_fixes_two_tests_and_breaks_one_is_not_kept(mend, folder):
    files = {"spec/all.js": SUITE, "values.js": "exports.c = 1;"}
    attempt = {"values.js": "exports.a = exports.b = 1;"}
    result = mend(attempt, files=files, command="mocha spec", readable=Path(MOCHA).parents[1])
    assert result.attempts[0].verdict.data["broken"] == ["spec/all.js > values c"]
    assert (folder / "values.js").read_text() == files["values.js"]
