// Drives `sandseam mcp ARG...` with the TypeScript SDK's client.
import assert from "node:assert/strict";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const client = new Client({ name: "test", version: "1" }, { capabilities: { elicitation: {} } });
const errors = [];
client.onerror = (error) => errors.push(error);
const questions = [];
client.setRequestHandler(ElicitRequestSchema, (request) =>
  questions.push(request.params.message) === 1 ? { action: "decline" } : { action: "accept", content: {} },
);
const transport = new StdioClientTransport({ command: "sandseam", args: ["mcp", ...process.argv.slice(2)], env: process.env });
await client.connect(transport);

async function call(name, args) {
  const result = await client.callTool({ name, arguments: args }, undefined, { timeout: 120_000 });
  return result.content.map((c) => c.text).join("\n");
}

try {
  assert.match(client.getInstructions(), /The workspace is "\/workspace"/);
  const { tools } = await client.listTools();
  assert.equal(tools.find((t) => t.name === "read").annotations.readOnlyHint, true);

  assert.match(await call("bash", { command: "sh test.sh" }), /FAIL/);
  assert.match(await call("read", { path: "sum.sh" }), /total - n/);
  await call("edit", { path: "sum.sh", old: "total - n", new: "total + n" });
  assert.match(await call("bash", { command: "sh test.sh" }), /PASS/);

  assert.match(await call("mount_add", { kind: "tmpfs", path: "/scratch" }), /did not approve/);
  assert.match(await call("mount_add", { kind: "tmpfs", path: "/scratch" }), /restarted/);
  assert.equal(questions.length, 2);
  assert.match(await call("bash", { command: "test -d /scratch && sh test.sh" }), /PASS/);
  assert.deepEqual(errors, []);
} finally {
  const exited = new Promise((resolve) => (client.onclose = resolve));
  await client.close();
  await exited;
}
console.log("done");
