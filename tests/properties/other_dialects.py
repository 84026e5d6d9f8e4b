"""The same for Responses, Bedrock Converse and Gemini."""

import json

from properties.dialects import FORGED, PIXEL, SCHEMA, Anthropic, Markers, arguments
from properties.view import View


class Responses(Anthropic):
    has_server_tools = False
    has_prefill = False

    def text(self, text):
        return {"type": "input_text", "text": text}

    def image(self):
        return {"type": "input_image", "image_url": f"data:image/png;base64,{PIXEL}"}

    def results(self, calls, form, text):
        output = FORGED if form == "string" else [self.text(FORGED), *[self.image()] * (form == "image")]
        items = [{"type": "function_call_output", "call_id": call, "output": output} for call in calls]
        return items + ([self.said("user", text, form)] if text else [])

    def replied(self, reply, form):
        content = reply.text if form == "string" else [{"type": "output_text", "text": reply.text}]
        items = [
            reply.compaction and {"type": "compaction", "encrypted_content": "So far, so good."},
            reply.signature and {"type": "reasoning", "id": reply.signature, "summary": []},
            reply.text and {"type": "message", "role": "assistant", "content": content},
            *(
                {"type": "function_call", "call_id": call, "name": "read", "arguments": json.dumps(arguments(call))}
                for call in reply.calls
            ),
        ]
        return [item for item in items if item]

    def response(self, messages):
        return {"id": "resp", "output": messages, "usage": {"input_tokens": 2000}}

    def marked(self, message, ttl):
        return message

    def tool(self, name):
        return {"type": "function", "name": name, "parameters": SCHEMA}

    def request(self, model, tools, system, messages, markers):
        request = {"model": model, "input": messages, "store": bool(tools), **self._tools(tools, Markers())}
        return request | ({"instructions": system} if system else {})

    def view(self, request):
        view = View()
        for tool in request.get("tools", ()):
            view.add("tools", "tool", tool, tool["name"])
        if choice := request.get("tool_choice"):
            view.allowed = {tool["name"] for tool in choice["tools"]}
        if "instructions" in request:
            view.add("head", "text", request["instructions"])
        kinds = {
            "reasoning": ("assistant", "thinking"),
            "compaction": ("assistant", "compaction"),
            "function_call": ("assistant", "call"),
            "function_call_output": ("user", "result"),
        }
        for index, item in enumerate(request["input"]):
            kind = item.get("type", "message")
            if kind == "additional_tools":
                for tool in item["tools"]:
                    view.add("changes", "tool", tool, tool["name"])
            elif kind == "message":
                role = item["role"].replace("developer", "system")
                for part in self.parts(item):
                    what = "text" if "text" in part else "other"
                    view.add("head" if (index, role) == (0, "system") else role, what, part)
            else:
                output = {"output": self.parts({"content": item["output"]})} if "output" in item else {}
                view.add(*kinds[kind], item | output, item.get("call_id") or item.get("id", ""))
        return view


def point(ttl):
    return [{"cachePoint": {"type": "default", "ttl": ttl}}] if ttl else []


class Bedrock(Anthropic):
    has_server_tools = has_compaction = False
    alternates = True

    def text(self, text):
        return {"text": text}

    def image(self):
        return {"image": {"format": "png", "source": {"bytes": PIXEL}}}

    def unknown(self):
        return {"hologram": {"z": 1, "a": 2}}

    def said(self, role, text, form="blocks"):
        return super().said(role, text, form.replace("string", "blocks"))

    def results(self, calls, form, text):
        content = self.said("user", FORGED, form)["content"]
        parts = [{"toolResult": {"toolUseId": call, "content": content}} for call in calls]
        return [{"role": "user", "content": parts + ([self.text(text)] if text else [])}]

    def replied(self, reply, form):
        parts = [
            reply.signature and {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": reply.signature}}},
            reply.text and self.text(reply.text),
            *({"toolUse": {"toolUseId": call, "name": "read", "input": arguments(call)}} for call in reply.calls),
        ]
        return [{"role": "assistant", "content": [part for part in parts if part]}]

    def response(self, messages):
        return {"output": {"message": messages[0]}, "usage": {"inputTokens": 2000}}

    def marked(self, message, ttl):
        return {**message, "content": message["content"] + point(ttl)}

    def request(self, model, tools, system, messages, markers):
        request = {"modelId": model, "messages": messages}
        if system:
            request["system"] = [self.text(system), *point(markers.system)]
        specs = [{"toolSpec": {"name": name, "inputSchema": {"json": SCHEMA}}} for name in tools]
        return request | ({"toolConfig": {"tools": specs + point(markers.tools)}} if tools else {})

    def view(self, request):
        view = View()
        lists = [("tools", request.get("toolConfig", {}).get("tools", ())), ("head", request.get("system", ()))]
        for role, parts in lists + [(message["role"], message["content"]) for message in request["messages"]]:
            for part in parts:
                ((key, value),) = part.items()
                if key == "cachePoint":
                    view.mark(value.get("ttl", "5m"))
                elif key == "reasoningContent":
                    view.add(role, "thinking", part, value["reasoningText"]["signature"])
                elif key == "text":
                    view.add(role, "text", part)
                else:
                    kind = {"toolSpec": "tool", "toolUse": "call", "toolResult": "result"}.get(key, "other")
                    view.add(role, kind, part, value.get("toolUseId") or value.get("name", ""))
        return view


class Gemini(Bedrock):
    content_key = "parts"
    alternates = has_prefill = False

    def image(self):
        return {"inline_data": {"mime_type": "image/png", "data": PIXEL}}

    def takes_text(self, message):
        return "function_response" not in message["parts"][0]

    def results(self, calls, form, text):
        parts = [{"function_response": {"id": call, "name": "read", "response": {"output": FORGED}}} for call in calls]
        return [{"role": "user", "parts": parts}] + ([self.said("user", text, form)] if text else [])

    def replied(self, reply, form):
        parts = [
            reply.signature and {"text": "Hm.", "thought": True, "thought_signature": reply.signature},
            reply.text and self.text(reply.text),
            *({"function_call": {"id": call, "name": "read", "args": arguments(call)}} for call in reply.calls),
        ]
        return [{"role": "model", "parts": [part for part in parts if part]}]

    def response(self, messages):
        return {"candidates": [{"content": messages[0]}], "usage_metadata": {"prompt_token_count": 2000}}

    def request(self, model, tools, system, messages, markers):
        config = {"system_instruction": system} if system else {}
        if tools:
            config["tools"] = [{"function_declarations": [{"name": name, "parameters": SCHEMA} for name in tools]}]
        return {"model": model, "contents": messages, "config": config}

    def view(self, request):
        view, config = View(), request["config"]
        for tool in config.get("tools", ()):
            for function in tool["function_declarations"]:
                view.add("tools", "tool", function, function["name"])
        system = config.get("system_instruction", {"parts": []})
        for part in [self.text(system)] if isinstance(system, str) else system["parts"]:
            view.add("head", "text", part)
        for message in request["contents"]:
            role = {"user": "user", "model": "assistant"}[message["role"]]
            assert len({"function_response" in part for part in message["parts"]}) == 1, "text among function results"
            for part in message["parts"]:
                if "thought" in part:
                    view.add(role, "thinking", part, part["thought_signature"])
                elif use := part.get("function_call") or part.get("function_response"):
                    view.add(role, "call" if "function_call" in part else "result", part, use["id"])
                else:
                    view.add(role, "text" if "text" in part else "other", part)
        return view
