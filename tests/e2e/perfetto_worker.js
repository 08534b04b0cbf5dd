// node perfetto_worker.js DIRECTORY: runs Perfetto's WebAssembly importer, which expects to be a
// web worker, on the RPC stream from stdin, and writes its replies to stdout.
const fs = require("fs");
const path = require("path");
const vm = require("vm");

const directory = process.argv[2];

class XMLHttpRequest {
  open(method, url) {
    this.response = fs.readFileSync(path.join(directory, path.basename(url)));
  }
  send() {}
}

const scope = vm.createContext({
  XMLHttpRequest,
  WorkerGlobalScope: class {},
  location: { href: "http://localhost/engine_bundle.js" },
  console: new console.Console(process.stderr),
  crypto: require("crypto").webcrypto,
  performance,
  setTimeout,
  TextDecoder,
  URL,
  Uint8Array,
});
scope.self = scope;
vm.runInContext(fs.readFileSync(path.join(directory, "engine_bundle.js"), "utf8"), scope);

setImmediate(() => {
  const port = { postMessage: (reply) => process.stdout.write(reply) };
  scope.onmessage({ data: port });
  port.onmessage({ data: new Uint8Array(fs.readFileSync(0)) });
});
