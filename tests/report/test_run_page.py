import re

import pytest

from fedward.errors import RunError
from fedward.evaluation.record import RunRecord
from fedward.report.run_page import render_report
from support.loopback import edit_update


def page(federation):
    return render_report(RunRecord(federation.folder / "server"))


def test_the_report_has_scores_curves_and_bytes_and_users_text_stays_text(loopback):
    federation = loopback("description=<script>alert(1)</script> {{ 7*7 }}", "readiness=first").run()
    html = page(federation)
    assert f"{federation.summary()['test']['auc']:.3f}" in html
    for section in ("ROC", "Calibration", "Decision", "Confusion", "Each site", "Bytes", "To repeat this run"):
        assert section in html
    assert "Label divergence" in html
    assert "&lt;script&gt;alert(1)&lt;/script&gt; {{ 7*7 }}" in html
    assert not re.search("<script|https?://|SECRET", html)


def test_a_failed_run_says_so(loopback):
    federation = loopback(tamper=edit_update("b", lambda reply: None, times=[2]))
    with pytest.raises(RunError):
        federation.run()
    assert "This run did not finish.</b> Site b was late in round 2" in page(federation)
