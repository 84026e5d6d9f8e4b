from warmprompt.audit.recent import Recent


def test_what_is_in_use_stays_and_the_rest_is_bounded():
    recent = Recent(10)
    recent.add("kept", 1)
    for number in range(1, 100):
        recent.add(number, number)
        recent.add("kept", recent.get("kept") or recent.take_older("kept"))
    assert recent.get("kept") == 1
    held = [number for number in range(1, 100) if recent.get(number) or recent.take_older(number)]
    assert held == list(range(100 - len(held), 100))
    assert 4 <= len(held) <= 10
