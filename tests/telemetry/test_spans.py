import subprocess
import sys

import pytest

from tests.harness import clean_environment

SCRIPT = """
import sys
{before}
from runner.telemetry.export import Export
from runner.telemetry.spans import span

export = Export()
with span("work") as work:
    print("traceparent:", repr(work.traceparent), "loaded:", "opentelemetry.sdk" in sys.modules)
export.close()
"""


def output(before="", **env):
    command = [sys.executable, "-c", SCRIPT.format(before=before)]
    return subprocess.check_output(command, env=clean_environment() | env, text=True, timeout=120)


@pytest.mark.parametrize("env", [{}, {"OTEL_SDK_DISABLED": "true", "OTEL_TRACES_EXPORTER": "otlp"}])
def test_with_no_exporter_the_sdk_is_not_even_loaded(env):
    assert output(**env) == "traceparent: '' loaded: False\n"


def test_a_span_that_goes_nowhere_hands_on_no_traceparent():
    assert output("import opentelemetry.sdk.trace").startswith("traceparent: '' ")


def test_the_console_exporter_prints_spans():
    exporters = {f"OTEL_{signal}_EXPORTER": "console" for signal in ("TRACES", "METRICS", "LOGS")}
    assert '"name": "work"' in output(**exporters)
