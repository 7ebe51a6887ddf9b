from runoff_exporters.resource import run_resource


def test_the_standard_variables_describe_the_resource_and_cannot_rename_the_run(monkeypatch):
    monkeypatch.delenv("OTEL_SERVICE_NAME", raising=False)
    given = "service.name=bot, team = a%2Cb ,broken,runoff.run.id=other,gen_ai.usage.input_tokens=1"
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", given)
    expected = {"service.name": "bot", "team": "a,b", "runoff.format": 3, "runoff.run.id": "r"}
    assert run_resource("r") == expected
    monkeypatch.setenv("OTEL_SERVICE_NAME", "named")
    assert run_resource("r", 2) == expected | {"service.name": "named", "runoff.run.segment": 2}
