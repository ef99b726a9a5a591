// Usage: node verify_jose.mjs ORACLE_DIR JWKS_URL TOKEN. Prints the verified payload.
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const [directory, url, token] = process.argv.slice(2);
const jose = await import(pathToFileURL(createRequire(`${directory}/`).resolve("jose")));
const { payload } = await jose.compactVerify(token, jose.createRemoteJWKSet(new URL(url)));
process.stdout.write(payload);
