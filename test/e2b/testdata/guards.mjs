import assert from 'node:assert/strict'
import { it } from 'node:test'
import { gzipSync } from 'node:zlib'
import { AuthenticationError, Sandbox, SandboxNotFoundError } from '#e2b'
import { docker, envelope, inside, key, list, otherKey, rpc, shared, url } from './rig.mjs'

// failure returns a reply's status, once its body has proved to be the protocol's error.
async function failure(path, init) {
  const res = await fetch(url + path, init)
  const { code, message } = await res.json()
  assert.ok(code === res.status && message, `${path}: ${code} ${message}`)
  return code
}

export default function () {
  it("opens no other sandbox with one's token", async () => {
    const [mine, sibling, foreign] = await Promise.all([shared(), Sandbox.create(), Sandbox.create({ apiKey: otherKey })])
    await mine.files.write('guarded/canary', 'mine')
    for (const envdAccessToken of [sibling.envdAccessToken, foreign.envdAccessToken, key, '']) {
      const thief = { sandboxId: mine.sandboxId, envdAccessToken }
      const run = await rpc(thief, 'process.Process/Start', envelope({ process: { cmd: 'touch', args: ['guarded/stolen'] } }))
      assert.equal(run[0].error.code, 'unauthenticated')
      assert.equal((await rpc(thief, 'filesystem.Filesystem/Remove', { path: 'guarded' })).code, 'unauthenticated')
      for (const path of ['/health', '/files?path=guarded/canary']) assert.equal(await failure(path, { headers: inside(thief) }), 401)
    }
    assert.deepEqual((await mine.files.list('guarded')).map((e) => e.name), ['canary'])
    assert.equal(await failure((await sibling.downloadUrl('guarded/canary')).slice(url.length), { headers: { 'E2b-Sandbox-Id': mine.sandboxId } }), 404)
    const watcher = await rpc(mine, 'filesystem.Filesystem/CreateWatcher', { path: 'guarded' })
    assert.equal((await rpc(sibling, 'filesystem.Filesystem/GetWatcherEvents', watcher)).code, 'not_found')

    await assert.rejects(list({ apiKey: mine.envdAccessToken }), AuthenticationError)
    assert.equal((await fetch(url + '/v1/sandboxes', { headers: { Authorization: 'Bearer ' + mine.envdAccessToken } })).status, 401)
    const other = { apiKey: otherKey }
    assert.deepEqual((await list(other)).map((info) => info.sandboxId), [foreign.sandboxId])
    assert.equal(await Sandbox.kill(mine.sandboxId, other), false)
    for (const call of ['connect', 'getInfo', 'pause', 'getMetrics']) await assert.rejects(Sandbox[call](mine.sandboxId, other), SandboxNotFoundError)
    await assert.rejects(Sandbox.setTimeout(mine.sandboxId, 1000, other), SandboxNotFoundError)
  })

  it('answers malformed control requests', async () => {
    const { sandboxId } = await shared()
    const headers = { 'X-API-KEY': key }
    for (const body of ['{', '[]', '{} {}', '{"timeout":-1}', '{"timeout":1e30}', '{"unknown":1}', '{"cpuCount":0}', '{"memoryMB":-1}', '{"pausedRetentionSeconds":0}', '{"pausedRetentionSeconds":3153600001}', '{"envVars":{"=":""}}', Buffer.from('{"templateID":"\xff"}', 'latin1')]) {
      assert.equal(await failure('/v2/sandboxes', { method: 'POST', headers, body }), 400, String(body))
    }
    for (const query of ['limit=0', 'state=gone', 'nextToken=x', 'metadata=%25', 'startedAfter=x', '%', 'unknown=1', 'template=a&template=b', 'metadata=a%3D1%26a%3D2']) {
      assert.equal(await failure('/v2/sandboxes?' + query, { headers }), 400, query)
    }
    assert.equal(await failure(`/sandboxes/${sandboxId}/timeout`, { method: 'POST', headers }), 400)
    assert.equal(await failure('/sandboxes/Not%00A%2FName', { headers }), 404)
    assert.equal(await failure('/templates?any=1', { headers }), 501)
    assert.equal(await failure('/sandboxes', { method: 'POST', headers, body: '{"secure":false}' }), 501)
    for (const path of ['/sandboxes?state=paused', `/sandboxes/${sandboxId}/metrics?step=1`]) assert.equal(await failure(path, { headers }), 400, path)
    assert.equal(await failure('/v2/sandboxes'), 401)
  })

  it('answers malformed calls', async () => {
    const sb = await shared()
    const good = envelope({ process: { cmd: 'true' } })
    const starts = [Buffer.alloc(0), good.subarray(0, 3), good.subarray(0, 9), Buffer.concat([good, good]), Buffer.from([1, 0, 0, 0, 0]), Buffer.from([0, 255, 255, 255, 255])]
    for (const body of [...starts, ...['{', {}, { process: { cmd: 'missing' } }, { process: { cmd: 'sh' }, pty: { size: { cols: 1e6 } } }].map(envelope)]) {
      assert.equal((await rpc(sb, 'process.Process/Start', body)).at(-1).error.code, 'invalid_argument', body.toString('hex'))
    }
    assert.equal((await rpc(sb, 'process.Process/Start', good, { 'Connect-Timeout-Ms': 'soon' }))[0].error.code, 'invalid_argument')
    assert.equal((await rpc(sb, 'process.Process/Start', good, { 'Content-Type': 'application/connect+proto' })).code, 'unimplemented')
    assert.equal((await rpc(sb, 'process.Process/StreamInput', envelope({ data: {} })))[0].error.code, 'invalid_argument')
    for (const [method, body] of [
      ['process.Process/SendInput', { input: { stdin: '!' } }],
      ['process.Process/SendSignal', { process: { pid: -1 }, signal: 9 }],
      ['process.Process/SendSignal', { process: { pid: 1 } }],
      ['process.Process/SendInput', { process: { pid: 1 }, input: { stdin: 'YQ', pty: 'YQ' } }],
      ['process.Process/CloseStdin', { process: { pid: 1, tag: 'a' } }],
      ['process.Process/Update', { process: { pid: 1 } }],
      ['filesystem.Filesystem/Stat', '{"path":'],
      ['filesystem.Filesystem/Stat', { path: 'a\0' }],
      ['filesystem.Filesystem/Remove', {}],
      ['filesystem.Filesystem/Move', { destination: 'a' }],
    ]) {
      assert.equal((await rpc(sb, method, body)).code, 'invalid_argument', method)
    }
    assert.equal((await rpc(sb, 'process.Process/SendSignal', { process: { pid: '1' }, signal: 9 })).code, 'not_found')
    assert.equal(await failure('/files?path=a&offset=1', { headers: inside(sb) }), 400)
    assert.equal(await failure('/files?path=a', { headers: { ...inside(sb), Authorization: 'Basic ' + btoa('stranger:') } }), docker ? 401 : 501)
    assert.equal(await failure('/envs', { headers: inside(sb) }), 501)
    assert.equal(await failure('/health', { headers: { ...inside(sb), 'E2b-Sandbox-Port': '3000' } }), 501)
  })

  it('keeps a file through malformed uploads', async () => {
    const sb = await shared()
    await sb.files.write('whole', 'before')
    const bytes = { 'Content-Type': 'application/octet-stream' }
    const gzip = { ...bytes, 'Content-Encoding': 'gzip' }
    const form = { 'Content-Type': 'multipart/form-data; boundary=b' }
    for (const [status, headers, body] of [
      [415, { 'Content-Type': 'text/plain' }, 'x'],
      [415, { ...bytes, 'Content-Encoding': 'br' }, 'x'],
      [400, gzip, 'this is not gzip'],
      [400, gzip, gzipSync('after').subarray(0, -4)],
      [413, gzip, Buffer.concat(Array(65).fill(gzipSync(Buffer.alloc(1 << 20))))],
      [400, form, ''],
      [415, form, '--b\r\nContent-Disposition: form-data; name="file"\r\nContent-Transfer-Encoding: base64\r\n\r\nYQ==\r\n--b--\r\n'],
      [400, form, '--b\r\nContent-Disposition: form-data; name="file"\r\n\r\ncut short'],
      [400, { ...bytes, 'X-Metadata-a': 'x'.repeat(5000) }, 'x'],
    ]) {
      assert.equal(await failure('/files?path=whole', { method: 'POST', headers: { ...inside(sb), ...headers }, body }), status, JSON.stringify(headers))
    }
    assert.equal(await sb.files.read('whole'), 'before')
  })
}
