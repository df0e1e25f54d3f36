"""A server of either era whose tool `work` runs as a task, which the test moves along."""

import asyncio

from tests.fleet.odd_server import OddServer, Refuse, text, tool

EXTENSION = "io.modelcontextprotocol/tasks"
RELATED = "io.modelcontextprotocol/related-task"
FORM = {"message": "Which?", "requestedSchema": {"type": "object", "properties": {}}}


class TaskServer(OddServer):
    def __init__(self, era):
        super().__init__(era)
        self.modern = era == "modern"
        self.tasks, self.answers = {}, []
        self.tools = [
            tool("echo"),
            tool("work") | ({} if self.modern else {"execution": {"taskSupport": "required"}}),
        ]
        legacy = {"tasks": {"cancel": {}, "requests": {"tools": {"call": {}}}}}
        self.capabilities |= {"resources": {}} | ({"extensions": {EXTENSION: {}}} if self.modern else legacy)
        self.on |= {
            "tools/call": self._call,
            "tasks/get": lambda seen: self._state(self._id(seen)),
            "tasks/result": self._result,
            "tasks/cancel": self._cancel,
            "tasks/update": lambda seen: self._answered(seen.params["inputResponses"]["which"]) or {},
            "answer": lambda seen: self._answered(seen.message["result"]),
            "resources/list": lambda _: {"resources": []},
            "resources/templates/list": lambda _: {"resourceTemplates": []},
        }

    def finish(self, task_id="1", **outcome):
        failed = "error" in outcome or (not self.modern and outcome["result"].get("isError"))
        self.tasks[task_id] = {"status": "failed" if failed else "completed"} | outcome

    def ask(self, task_id="1"):
        request = {"method": "elicitation/create", "params": FORM}
        self.tasks[task_id] = {"status": "input_required", "inputRequests": {"which": request}}
        if not self.modern:
            self.push(
                "elicitation/create", id="which", params=FORM | {"_meta": {RELATED: {"taskId": task_id}}}
            )

    def push(self, method, **fields):
        """Only in the newest session, which is the callers'."""
        [*self.streams.values()][-1].put_nowait({"jsonrpc": "2.0", "method": method} | fields)

    def _answered(self, answer):
        self.answers.append(answer)
        self.finish(result=text(answer["content"]["name"]))

    def _call(self, seen):
        if seen.params["name"] != "work":
            return None
        if self.modern:
            declared = seen.params["_meta"]["io.modelcontextprotocol/clientCapabilities"]
            if EXTENSION not in declared.get("extensions", {}):
                refusal = Refuse(-32021, status=400)
                refusal.error["data"] = {"requiredCapabilities": {"extensions": {EXTENSION: {}}}}
                raise refusal
        elif "task" not in seen.params:
            raise Refuse(-32601)
        self.tasks[task_id := str(len(self.tasks) + 1)] = {"status": "working"}
        return (
            self._state(task_id) | {"resultType": "task"} if self.modern else {"task": self._state(task_id)}
        )

    def _id(self, seen):
        assert not self.modern or seen.request.headers["Mcp-Name"] == seen.params["taskId"]
        if seen.params["taskId"] not in self.tasks:
            raise Refuse(-32602)
        return seen.params["taskId"]

    def _state(self, task_id):
        task, at = self.tasks[task_id], "2027-01-01T00:00:00Z"
        state = {"taskId": task_id, "createdAt": at, "lastUpdatedAt": at}
        if self.modern:
            return state | task | {"resultType": "complete", "ttlMs": 60_000, "pollIntervalMs": 100}
        return state | {"status": task["status"], "ttl": 60_000, "pollInterval": 100}

    async def _result(self, seen):
        while not (task := self.tasks[self._id(seen)]).keys() & {"result", "error"}:
            await asyncio.sleep(0.02)
        if "error" in task:
            raise Refuse(**task["error"])
        return task["result"] | {"_meta": {RELATED: {"taskId": seen.params["taskId"]}}}

    def _cancel(self, seen):
        self.tasks[self._id(seen)] = {"status": "cancelled"}
        return {} if self.modern else self._state(seen.params["taskId"])
