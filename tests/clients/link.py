"""A store in a dict, for faults that have to come at an exact moment."""


class Link:
    """One worker's connection to a store, which can be cut. Each client object has live conversations of its own."""

    def __init__(self, data):
        self.data, self.is_up, self.attempts = data, True, 0

    def reach(self):
        self.attempts += 1
        if not self.is_up:
            raise ConnectionError
        return self.data

    def get(self, key):
        return self.reach().get(key)

    def set(self, key, value, ex):
        self.reach()[key] = value

    def delete(self, key):
        self.reach().pop(key, None)


def links(count):
    data = {}
    return [Link(data) for _ in range(count)]
