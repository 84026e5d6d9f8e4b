"""The adapter for the Anthropic and OpenAI SDKs."""
