// Prints, for each JSON command line among its arguments, whether the SDK takes that server's tools.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

async function main() {
  for (const [command, ...args] of process.argv.slice(2).map((text) => JSON.parse(text))) {
    const client = new Client({ name: "test", version: "1" });
    const listing = client.connect(new StdioClientTransport({ command, args })).then(() => client.listTools());
    console.log(await listing.then(() => true, () => false));
    await client.close();
  }
}

main();
