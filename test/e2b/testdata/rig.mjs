// The daemon under test, and what the cases share.
import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import os from 'node:os'
import { it } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import * as sdk from '#e2b'

const { Sandbox } = sdk

// Without all of this, the SDK could reach its makers' hosts.
assert.deepEqual(Object.keys(os.networkInterfaces()), ['lo'])
for (const name of ['API_URL', 'SANDBOX_URL', 'API_KEY', 'DOMAIN']) assert.ok(process.env['E2B_' + name])

export { sleep }
export const url = process.env.E2B_API_URL
export const key = process.env.E2B_API_KEY
export const otherKey = key + '-other'
export const docker = process.env.BACKEND === 'docker'

assert.ok(import.meta.resolve('#e2b').includes(`/node_modules/${process.env.SDK}/`), 'another SDK was loaded')
export const latest = process.env.SDK === 'e2b'
// itOnce is for a case that tries the daemon and nothing of an SDK's own: the latest alone runs it.
export const itOnce = (name, fn) => latest && it(name, fn)
// NotRunning is what a command meets in a sandbox that is killed or paused.
export const NotRunning = latest ? sdk.SandboxNotRunningError : sdk.SandboxNotFoundError

let daemon

export async function start(...more) {
  fs.writeFileSync('tokens', `one ${key}\ntwo ${otherKey}\n`)
  const [program, ...flags] = process.argv.slice(2)
  const args = ['--base', 'base', '--token-file', 'tokens', '--port', new URL(url).port, '--max-upload', '64m', ...flags, ...more]
  daemon = spawn(program, args, { stdio: ['ignore', 'pipe', fs.openSync('log', 'a')] })
  const [line] = await Promise.race([once(daemon.stdout, 'data'), once(daemon, 'exit')])
  assert.match(String(line), /listening/, fs.readFileSync('log', 'utf8'))
}

export async function stop(signal = 'SIGTERM') {
  daemon.kill(signal)
  await once(daemon, 'exit')
}

export const list = (opts) => Sandbox.list(opts).nextItems()

export async function killAll() {
  for (const apiKey of [key, otherKey]) {
    await Promise.all((await list({ apiKey })).map((info) => Sandbox.kill(info.sandboxId, { apiKey })))
  }
}

// shared is for cases that keep to files and processes of their own.
let one
export const shared = () => (one ??= Sandbox.create({ envs: { FROM_SANDBOX: 'outer' } }))

export const sh = async (sb, script, opts) => (await sb.commands.run(script, opts)).stdout

export async function eventually(what, holds) {
  for (const end = Date.now() + 30_000; !(await holds()); await sleep(20)) assert.ok(Date.now() < end, 'timed out: ' + what)
}

export const inside = (sb) => ({ 'E2b-Sandbox-Id': sb.sandboxId, 'X-Access-Token': sb.envdAccessToken })

export function envelope(message) {
  const data = Buffer.from(typeof message === 'string' ? message : JSON.stringify(message))
  const head = Buffer.alloc(5)
  head.writeUInt32BE(data.length, 1)
  return Buffer.concat([head, data])
}

// rpc makes a call that the SDK has no method for. A Buffer makes it a stream, whose messages it returns.
export async function rpc(sb, method, body, headers) {
  const stream = Buffer.isBuffer(body)
  const res = await fetch(`${url}/${method}`, {
    method: 'POST',
    body: stream || typeof body === 'string' ? body : JSON.stringify(body),
    headers: { ...inside(sb), 'Content-Type': stream ? 'application/connect+json' : 'application/json', ...headers },
  })
  if (!stream || !res.ok) return res.json()
  const messages = []
  for (let data = Buffer.from(await res.arrayBuffer()); data.length; data = data.subarray(5 + data.readUInt32BE(1))) {
    messages.push(JSON.parse(data.subarray(5, 5 + data.readUInt32BE(1))))
  }
  return messages
}
