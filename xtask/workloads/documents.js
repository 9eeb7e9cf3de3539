// node documents.js SECONDS: serialises, compresses and parses a document, over and over.
"use strict";
const zlib = require("node:zlib");

const rows = Array.from({ length: 2000 }, (_, id) => ({ id, name: `row ${id}`, tags: [id % 7, id % 11] }));
const end = Date.now() + 1000 * Number(process.argv[2]);
while (Date.now() < end) {
  const packed = zlib.deflateSync(JSON.stringify(rows));
  JSON.parse(zlib.inflateSync(packed).toString()).sort((a, b) => a.tags[0] - b.tags[0]);
}
