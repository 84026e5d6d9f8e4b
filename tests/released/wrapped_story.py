"""A wrapped conversation that fills every field of a Redis entry with another value."""

from clients.provider import Provider
from released.stories import OWN_SYSTEM
from support import OPUS, user

from warmprompt import Prompt, RedisStore, Section, conversation_of, wrap

KEY = "warmprompt:chat-1"


class FakeRedis:
    def __init__(self):
        self.entries = {}

    def get(self, key):
        return self.entries.get(key)

    def set(self, key, value, ex=None):
        self.entries[key] = value

    def delete(self, key):
        self.entries.pop(key, None)


class WrappedApplication:
    def __init__(self, history=None, **options):
        self.provider, self.redis, self.todo, self.now = Provider(), FakeRedis(), "first", 0.0
        self.history = history or [user("Fix the parser.")]
        prompt = Prompt([Section("todo", lambda: self.todo)])
        store = RedisStore(self.redis)
        settings = {"route": "direct", "clock": lambda: self.now, "profile": {"minimum": 0}, **options}
        self.client = wrap(self.provider.client(), "chat-1", prompt=prompt, store=store, **settings)

    def turn(self, todo):
        self.todo, self.now = todo, 10.0 * len(self.history)
        reply = self.client.messages.create(model=OPUS, max_tokens=9, system=OWN_SYSTEM, messages=self.history)
        content = [part.to_dict() for part in reply.content]
        self.history = [*self.history, {"role": "assistant", "content": content}, user("Go on.")]
        return self.provider.bodies[-1]


def play_wrapped(**options):
    application = WrappedApplication(**options)
    with conversation_of(application.client) as chat:
        chat.touch("src/parser.py")
    for todo in ("first", "second", "third"):
        application.turn(todo)
    return application
