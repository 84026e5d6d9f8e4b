// A chat with changing state in its system prompt. Its one argument is a base URL: the proxy's, or the server's own.
import Anthropic from "@anthropic-ai/sdk";
import { randomUUID } from "node:crypto";

const baseURL = process.argv[2];
if (!baseURL) {
  console.error("Give the base URL of a Messages endpoint, such as http://127.0.0.1:8377");
  process.exit(2);
}
const client = new Anthropic({ baseURL, apiKey: "none", defaultHeaders: { "x-warmprompt-conversation": randomUUID() } });

const rules = Array.from({ length: 60 }, (_, n) => `${n}. Keep module ${n} under test.`).join("\n");
const steps = ["read the parser", "write a test", "fix the bug", "run the tests", "update the docs", "commit"];
const messages: Anthropic.MessageParam[] = [];

for (const step of [...steps, ...steps]) {
  // What makes a miss dear is the history behind the change, here a few lines of test output in each turn.
  const output = Array.from({ length: 20 }, (_, n) => `test_module_${n} passed`).join("\n");
  messages.push({ role: "user", content: `${output}\n\nWhat should I look out for in this step?` });
  const system = `You are a coding assistant.\n\n# Rules\n${rules}\n\n# Current step\n${step}`;
  const stream = client.messages.stream({ model: "local", max_tokens: 30, system, messages });
  stream.on("text", (text) => process.stdout.write(text));
  const { content, usage } = await stream.finalMessage();
  messages.push({ role: "assistant", content });
  console.log(`\n[${usage.input_tokens} tokens evaluated, ${usage.cache_read_input_tokens} cached]`);
}
