// An agent on Vercel's SDK, with one tool. Its arguments are a provider and a prompt.
const { writeFileSync } = require("node:fs");
const { basename } = require("node:path");
const { jsonSchema, stepCountIs, streamText, tool } = require("ai");
const { createAnthropic } = require("@ai-sdk/anthropic");
const { createOpenAI } = require("@ai-sdk/openai");

const [provider, prompt] = process.argv.slice(2);
const proxy = { baseURL: `${process.env.PROXY}/v1`, apiKey: process.env.INSTAR_PROXY_KEY };
const touch = tool({
  description: "Make an empty file",
  inputSchema: jsonSchema({ type: "object", properties: { name: { type: "string" } } }),
  execute: async ({ name }) => (writeFileSync(basename(name), ""), "made"),
});

streamText({
  model:
    provider === "openai"
      ? createOpenAI(proxy)("gpt-5.4")
      : createAnthropic(proxy)("claude-sonnet-4-5"),
  prompt,
  tools: { touch },
  stopWhen: stepCountIs(5),
  onError: ({ error }) => (console.error(error), process.exit(1)),
}).text.then(console.log);
