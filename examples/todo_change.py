"""What one todo change costs after 30 calls, by warmprompt's model of the cache. Nothing is sent."""

from types import SimpleNamespace

from warmprompt import Prompt, coding_agent

MODEL = "claude-sonnet-4-6"
agent = SimpleNamespace(todo="[ ] Fix the parser\n[ ] Add a test")
prompt = coding_agent(".")
chat = prompt.start(api="anthropic", context=agent)

history = [{"role": "user", "content": "Fix the parser."}]
for step in range(30):
    chat.prepare({"model": MODEL, "messages": history})
    history += [
        {"role": "assistant", "content": f"Reading part {step} of the parser."},
        {"role": "user", "content": "def parse(text):\n    return [line.split() for line in text.splitlines()]\n" * 40},
    ]

request = {"model": MODEL, "messages": history}
unchanged = chat.forecast(request)
agent.todo = "[x] Fix the parser\n[ ] Add a test"
note = chat.prepare(request)["messages"][-1]["content"][-1]["text"]
changed = chat.forecast()
rebuilt = Prompt().start(api="anthropic").forecast({**request, "system": prompt.render(agent)})

print(f"\nAfter 30 calls the agent ticks off a todo. The request gains this note:\n\n{note}\n")
print("Tokens billed anew, beyond the turn's own messages (modelled):")
print(f"  {changed.written - unchanged.written:>7,}  with warmprompt")
print(f"  {rebuilt.written - unchanged.written:>7,}  with a system prompt that is rebuilt")
