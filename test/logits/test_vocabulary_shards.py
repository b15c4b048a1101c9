from targets import TEST_DIR, torchrun


def test_two_processes_with_uneven_shards():
    output = torchrun(2, TEST_DIR / "logits/sharded_vocabulary_checks.py")
    assert output.count("all checks passed") == 2
