import json
from urllib.parse import parse_qs, urlsplit

import pytest

from runoff_exporters.destination import find_destination
from runoff_exporters.jaeger import search_link
from runoff_traces.base.errors import InputError
from tests.exporters.receivers import forget_otlp_settings


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    forget_otlp_settings(monkeypatch)

    def set_variables(**variables):
        for suffix, value in variables.items():
            monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{suffix}", value)

    return set_variables


@pytest.mark.parametrize(
    ("url", "variables", "meant"),
    [
        ("http://host:4318", {}, "http://host:4318/v1/traces"),
        (" HTTP://host:4318/ ", {}, "http://host:4318/v1/traces"),
        ("http://host:4318/v1/traces/", {}, "http://host:4318/v1/traces"),
        ("https://host/otel", {}, "https://host/otel/v1/traces"),
        ("http://[::1]:4317", {}, "grpc://[::1]:4317"),
        ("grpc://host", {}, "grpc://host:4317"),
        ("grpcs://host:443", {}, "grpcs://host:443"),
        ("https://host:9", {"PROTOCOL": "grpc"}, "grpcs://host:9"),
        ("http://host:4317", {"PROTOCOL": "http/protobuf"}, "http://host:4317/v1/traces"),
        ("http://host:9/v1/traces", {"PROTOCOL": "grpc"}, "http://host:9/v1/traces"),
        ("http://flag", {"ENDPOINT": "http://variable"}, "http://flag/v1/traces"),
        (None, {"ENDPOINT": "http://host/"}, "http://host/v1/traces"),
        (None, {"ENDPOINT": "http://a", "TRACES_ENDPOINT": "http://b/in"}, "http://b/in"),
        (None, {"ENDPOINT": "http://a:9", "TRACES_PROTOCOL": "grpc"}, "grpc://a:9"),
        (None, {"ENDPOINT": "a:9", "PROTOCOL": "grpc", "INSECURE": "TRUE"}, "grpc://a:9"),
        (None, {"ENDPOINT": "a:9", "PROTOCOL": "grpc"}, "grpcs://a:9"),
        (None, {"ENDPOINT": "a:4317", "TRACES_INSECURE": "true"}, "grpc://a:4317"),
        (None, {"ENDPOINT": "https://a:4317", "INSECURE": "true"}, "grpcs://a:4317"),
    ],
)
def test_each_form_of_address_means_what_its_user_meant(environment, url, variables, meant):
    environment(**variables)
    assert str(find_destination(url)) == meant


def test_there_is_no_destination_unless_one_is_asked_for(environment, monkeypatch):
    environment(PROTOCOL="grpc", HEADERS="a=b", ENDPOINT="")
    assert find_destination(None) is None
    environment(ENDPOINT="http://host")
    for exporters, is_sent in [("none", False), ("console", False), ("console, OTLP", True)]:
        monkeypatch.setenv("OTEL_TRACES_EXPORTER", exporters)
        assert (find_destination(None) is not None) is is_sent
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    assert find_destination(None) is None


@pytest.mark.parametrize(
    "url",
    ["", "localhost:4318", "ftp://host", "http://", "http://h:99999", "http://h:0", "http://["],
)
def test_an_unusable_address_is_refused_with_an_example(url):
    with pytest.raises(InputError, match=r"`otlp`: .* http://localhost:4318"):
        find_destination(url)


def test_an_unknown_protocol_is_ignored_with_a_warning(environment, capfd):
    environment(PROTOCOL="thrift")
    assert find_destination("http://host").protocol == "http"
    assert "OTEL_EXPORTER_OTLP_PROTOCOL=thrift" in capfd.readouterr().err


def test_a_key_in_the_address_is_used_but_never_shown():
    destination = find_destination("https://me:secret@host/?key=secret")
    assert destination.url.geturl() == "https://me:secret@host/v1/traces?key=secret"
    assert "secret" not in f"{destination} {destination!r}"


def test_the_link_searches_a_local_or_named_jaeger_for_the_run(monkeypatch):
    run = {"service": "my app", "run_id": 'a&"b', "start_ns": 10**18, "end_ns": 2 * 10**18}
    link = urlsplit(search_link(find_destination("grpc://127.0.0.1"), **run))
    query = {name: value for name, (value,) in parse_qs(link.query).items()}
    assert (link.netloc, query["service"]) == ("localhost:16686", "my app")
    assert json.loads(query["tags"]) == {"runoff.run.id": 'a&"b'}
    assert int(query["start"]) < 10**15 < 2 * 10**15 < int(query["end"])

    hosted = find_destination("https://vendor.example")
    assert search_link(hosted, **run) is None
    monkeypatch.setenv("RUNOFF_JAEGER_URL", "https://jaeger.example/ui/")
    assert search_link(hosted, **run).startswith("https://jaeger.example/ui/search?")
