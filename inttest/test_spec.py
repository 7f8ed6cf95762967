"""`cplb check` and `cplb init` as their users run them. tests/spec has each error and warning."""

import json
import re

import pytest
import yaml

from inttest.harness import ROOT, make_spec, run_cplb

SAMPLES = ROOT / "tests" / "spec" / "corpus" / "spec_fuzz"
K0S = (SAMPLES / "k0s.yaml").read_text()


def check(text, *flags, **options):
    return run_cplb("check", "-c", "/dev/stdin", *flags, stdin=text, **options)


@pytest.mark.parametrize("content", [
    (SAMPLES / "k0sctl.yaml").read_bytes(),
    (SAMPLES / "documents.yaml").read_bytes(),
    ("\ufeff" + K0S.replace("\n", "\r\n").rstrip()).encode(),
    K0S.encode("utf-16"),
    json.dumps(yaml.safe_load(K0S), indent="\t").encode(),
    K0S.replace("replicas: 2\n", "replicas: 2\n" + "            a: b\n" * 100_000).encode(),
], ids=["k0sctl", "documents", "windows", "utf-16", "json", "helm-values"])
def test_every_form_gives_the_same_settings(tmp_path, content):
    (tmp_path / "spec").write_bytes(content)
    result = run_cplb("check", "-c", tmp_path / "spec", "--json")
    assert result.json() == check(K0S, "--json").json()
    assert result.stderr == ""
    assert "0070" not in result.stdout


def test_later_files_win(tmp_path):
    (tmp_path / "later").write_text("cplb: {algorithm: failover, backends: [192.0.2.7]}")
    settings = check(K0S, "-c", tmp_path / "later", "--json").json()
    assert (settings["algorithm"], settings["backends"]) == ("failover", ["192.0.2.7:6443"])
    assert settings["vrrpInstances"][0]["virtualIPs"] == ["192.0.2.200/24"]


def test_errors_come_at_once_in_one_form():
    result = check(K0S.replace("/24", "").replace("backends", "backend"), check=False)
    assert (result.returncode, result.stdout) == (1, "")
    lines = result.stderr.splitlines()
    assert len(lines) == 2
    assert all(re.fullmatch(r"/dev/stdin:\d+:\d+: [\w.\[\]]+: .+; .+", line) for line in lines)


@pytest.mark.parametrize("path, cause", [("/dev/zero", "4 MiB"), ("/no/such", "No such file"),
                                         ("/", "directory")])
def test_an_unusable_path_is_named(path, cause):
    result = run_cplb("check", "-c", path, check=False)
    assert result.returncode == 1
    assert path in result.stderr and cause in result.stderr


@pytest.mark.parametrize("vip", ["192.0.2.100/24", "2001:db8::100/64"])
def test_init_gives_a_spec_for_both_cplb_and_k0s(vip):
    texts = [run_cplb("init", "--vip", vip).stdout for _ in range(2)]
    assert texts[0] != texts[1]
    result = check(texts[0], "--json")
    assert result.stderr == ""
    assert result.json()["enabled"]
    assert result.json()["vrrpInstances"][0]["virtualIPs"] == [vip]

    k0s = next(yaml.safe_load_all(texts[0]))
    assert set(k0s) == {"apiVersion", "kind", "metadata", "spec"}
    assert k0s["spec"]["api"]["sans"] == [vip.split("/")[0]]
    assert k0s["spec"]["network"]["controlPlaneLoadBalancing"]["enabled"] is False


@pytest.mark.parametrize("vip", ["192.0.2.100", "192.0.2.0/24", "224.0.0.18/24", "vip"])
def test_init_refuses_what_cannot_be_a_vip(vip):
    result = run_cplb("init", "--vip", vip, check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert vip in result.stderr


def test_the_reference_lists_the_real_defaults():
    page = (ROOT / "docs" / "spec.md").read_text()
    block = re.search(r"```yaml\n(cplb:\n.*?)```", page, re.DOTALL).group(1)
    minimal = json.dumps(make_spec(quick=False, backends=None))
    assert check(f"{minimal}\n---\n{block}", "--json").json() == check(minimal, "--json").json()


def test_run_changes_nothing_with_a_wrong_or_disabled_spec(lab):
    before = lab.c1.addresses().keys(), lab.c1.ruleset()
    for spec, cause in ((make_spec(workers=0), "cplb.workers"),
                        (make_spec(enabled=False), "disabled")):
        daemon = lab.daemon(lab.c1, spec, start=False).start(wait=False)
        assert daemon.wait() == 1
        assert cause in daemon.log()
    assert (lab.c1.addresses().keys(), lab.c1.ruleset()) == before


def test_check_and_run_warn_of_an_external_address(lab):
    spec = make_spec(api={"externalAddress": "api.example.org"})
    advice = "--disable-components=endpoint-reconciler"
    assert advice in check(json.dumps(spec)).stderr
    assert advice in lab.daemon(lab.c1, spec).warnings()
