// Knows nothing of Paceline.
import OpenAI from "openai";

const { completions } = new OpenAI().chat;
const call = { model: "small", messages: [{ role: "user", content: "hello" }] };

async function whole() {
  return (await completions.create(call)).choices[0].message.content;
}

async function streamed() {
  let text = "";
  for await (const part of await completions.create({ ...call, stream: true })) {
    text += part.choices[0]?.delta.content ?? "";
  }
  return text;
}

console.log(JSON.stringify(await Promise.all([whole(), streamed(), whole(), streamed()])));
