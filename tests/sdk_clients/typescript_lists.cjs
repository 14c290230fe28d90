// A client on the official TypeScript SDK: prints the names in each of a server's four lists.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

async function main() {
  const [command, ...args] = process.argv.slice(2);
  const client = new Client({ name: "test", version: "1" });
  await client.connect(new StdioClientTransport({ command, args, env: process.env }));
  const names = (entries) => entries.map((entry) => entry.name);
  try {
    const lists = [
      (await client.listTools()).tools,
      (await client.listPrompts()).prompts,
      (await client.listResources()).resources,
      (await client.listResourceTemplates()).resourceTemplates,
    ];
    console.log(JSON.stringify(lists.map(names)));
  } finally {
    await client.close();
  }
}

main();
