// A real OpenID provider. It reads its users, and the faults that it should show, from state.json at each request.
import { generateKeyPairSync } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const [returnUrl, secret] = process.argv.slice(2);
const state = () => JSON.parse(readFileSync("state.json", "utf8"));
const newKey = () => generateKeyPairSync("rsa", { modulusLength: 2048 });
const asJwk = (key) => ({ ...key.export({ format: "jwk" }), kid: "only" });

const server = createServer().listen(0, "127.0.0.1", () => {
  // To a browser, this is another site than the service's 127.0.0.1.
  const issuer = `http://localhost:${server.address().port}`;
  const provider = new Provider(issuer, {
    clients: [{ client_id: "fedward", client_secret: secret, redirect_uris: [returnUrl] }],
    jwks: { keys: [asJwk(newKey().privateKey)] },
    cookies: { keys: ["for tests"] },
    pkce: { required: () => true },
    claims: { profile: ["preferred_username"], email: ["email"], groups: ["groups", "realm", "roles", "hasgroups"] },
    conformIdTokenClaims: false,
    features: { devInteractions: { enabled: false } },
    findAccount: (_, sub) => ({
      accountId: sub,
      claims: (use) => (use === "id_token" && state().bareIdToken ? { sub } : { sub, ...state().users[sub] }),
    }),
  });
  const [handle, otherKey] = [provider.callback(), asJwk(newKey().publicKey)];

  server.on("request", async (request, response) => {
    if (state().down) return request.socket.destroy();
    if (request.url === "/jwks" && state().otherKey) return response.end(JSON.stringify({ keys: [otherKey] }));
    if (!request.url.startsWith("/interaction/")) return handle(request, response);
    if (request.method === "GET") {
      response.setHeader("Content-Type", "text/html");
      return response.end('<form method="post"><label>Who <input name="who"></label><button>Continue</button></form>');
    }
    const accountId = new URLSearchParams(await text(request)).get("who");
    const grant = new provider.Grant({ accountId, clientId: "fedward" });
    grant.addOIDCScope("openid profile email groups");
    await provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
  });
  console.log(`issuer ${issuer}`);
});
