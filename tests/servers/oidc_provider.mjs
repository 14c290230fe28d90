// The real `oidc-provider`, and a small MCP server that takes its tokens, both on loopback.
// Its pages for signing in and for consent submit themselves, so that they need only a browser.
// The argument is the folder in which `oidc-provider` is installed.

import { once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { json } from "node:stream/consumers";

const installed = createRequire(`${process.argv[2]}/`).resolve("oidc-provider");
const { default: Provider } = await import(installed);

async function listen() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  return [server, `http://127.0.0.1:${server.address().port}`];
}

const [issuerServer, issuer] = await listen();
const [mcpServer, origin] = await listen();
const resource = `${origin}/mcp`;

const provider = new Provider(issuer, {
  scopes: ["read", "offline_access"],
  cookies: { keys: ["only-for-this-test"] },
  findAccount: (context, id) => ({ accountId: id, claims: () => ({ sub: id }) }),
  features: {
    devInteractions: { enabled: false },
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: { getResourceServerInfo: () => ({ scope: "read", accessTokenTTL: 3600 }) },
  },
});
const events = [];
provider.on("registration_create.success", () => events.push("registration"));
provider.on("grant.success", (context) => events.push(context.oidc.params.grant_type));

async function interact(request, response) {
  const { prompt, params, grantId } = await provider.interactionDetails(request, response);
  if (request.method === "GET") {
    response.setHeader("Content-Type", "text/html");
    response.end('<form method="post"></form><script>document.forms[0].submit()</script>');
  } else if (prompt.name === "login") {
    await provider.interactionFinished(request, response, { login: { accountId: "user" } });
  } else {
    const grant = grantId
      ? await provider.Grant.find(grantId)
      : new provider.Grant({ accountId: "user", clientId: params.client_id });
    grant.addOIDCScope(params.scope);
    grant.addResourceScope(resource, "read");
    const consent = { grantId: await grant.save() };
    await provider.interactionFinished(request, response, { consent });
  }
}

const serveProvider = provider.callback();
issuerServer.on("request", (request, response) =>
  (request.url.startsWith("/interaction/") ? interact : serveProvider)(request, response),
);

mcpServer.on("request", async (request, response) => {
  function answer(status, body) {
    response.writeHead(status, { "Content-Type": "application/json" }).end(JSON.stringify(body));
  }
  if (request.url === "/.well-known/oauth-protected-resource/mcp") {
    return answer(200, { resource, authorization_servers: [issuer], scopes_supported: ["read"] });
  }
  const token = await provider.AccessToken.find(request.headers.authorization?.slice(7) ?? "");
  if (token?.aud !== resource) {
    response.setHeader("WWW-Authenticate", "Bearer");
    return answer(401);
  }
  if (request.method !== "POST") return answer(405);
  const { id, method, params } = await json(request);
  if (id === undefined) return answer(202);
  if (params?.name === "expire") await token.destroy();
  const result = {
    initialize: { protocolVersion: "2025-11-25", capabilities: { tools: {} } },
    "tools/list": { tools: ["events", "expire"].map((name) => ({ name, inputSchema: {} })) },
    "tools/call": { content: [{ type: "text", text: events.join(" ") }] },
  }[method];
  answer(200, { jsonrpc: "2.0", id, result: result ?? {} });
});

console.log("port", mcpServer.address().port);
