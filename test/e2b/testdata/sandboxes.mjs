import assert from 'node:assert/strict'
import { it } from 'node:test'
import { Sandbox, SandboxNotFoundError, TimeoutError } from '#e2b'
import { docker, eventually, list, NotRunning, sh, shared, sleep } from './rig.mjs'

const left = async (sb) => (await sb.getInfo()).endAt - Date.now()

export default function () {
  it('creates, describes, connects and kills', async () => {
    const sb = await Sandbox.create({ metadata: { case: 'info' }, timeoutMs: 600_000 })
    const info = await sb.getInfo()
    assert.deepEqual([info.sandboxId, info.templateId, info.state, info.metadata], [sb.sandboxId, 'base', 'running', { case: 'info' }])
    assert.ok(info.cpuCount > 0 && info.memoryMB > 0 && Math.abs(info.endAt - info.startedAt - 600_000) < 30_000)
    await sb.files.write('mark', 'kept')
    assert.equal(await (await Sandbox.connect(sb.sandboxId, { timeoutMs: 1000 })).files.read('mark'), 'kept')
    assert.ok((await left(sb)) > 500_000, 'connect shortened the timeout')
    await sb.connect({ timeoutMs: 900_000 })
    assert.ok((await left(sb)) > 800_000)

    const waiting = assert.rejects((await sb.commands.run('sleep 100', { background: true })).wait(), TimeoutError)
    assert.deepEqual([await sb.isRunning(), await sb.kill(), await sb.isRunning(), await sb.kill()], [true, true, false, false])
    await waiting
    await assert.rejects(sb.getInfo(), SandboxNotFoundError)
    await assert.rejects(Sandbox.connect(sb.sandboxId), SandboxNotFoundError)
    await assert.rejects(sb.commands.run('true'), NotRunning)
    await assert.rejects(sb.files.read('mark'), /was not found/)
  })

  it('ends at a timeout that moves either way', async () => {
    const sb = await Sandbox.create({ timeoutMs: 60_000 })
    await sb.setTimeout(3_600_000)
    assert.ok((await left(sb)) > 3_500_000)
    const waiting = assert.rejects((await sb.commands.run('sleep 100', { background: true })).wait(), TimeoutError)
    await sb.setTimeout(1000)
    await waiting
    assert.equal(await sb.isRunning(), false)
  })

  it('lists with filters and pages', async () => {
    const metadata = { 'a b&c': '100% =+é' }
    const ids = []
    for (const n of ['0', '1', '2']) ids.push((await Sandbox.create({ metadata: { ...metadata, n } })).sandboxId)
    const found = async (query, more) => (await list({ query: { metadata, ...query }, ...more })).map((info) => info.sandboxId)
    assert.deepEqual(await found(), ids.toReversed())
    assert.deepEqual(await found({}, { order: 'asc' }), ids)
    assert.deepEqual(await found({ metadata: { ...metadata, n: '1' } }), [ids[1]])
    assert.deepEqual([await found({ template: 'other' }), await found({ startedAfter: new Date(Date.now() + 60_000) })], [[], []])
    await Sandbox.pause(ids[0])
    assert.deepEqual([await found({ state: ['paused'] }), await found({ state: ['running'] })], [[ids[0]], [ids[2], ids[1]]])

    const pages = Sandbox.list({ query: { metadata, state: ['running', 'paused'] }, limit: 2 })
    assert.equal((await pages.nextItems()).length, 2)
    await Sandbox.kill(ids[1])
    assert.deepEqual([(await pages.nextItems()).map((info) => info.sandboxId), pages.hasNext], [[ids[0]], false])
    assert.equal(await Sandbox.kill(ids[0]), true)
  })

  it('freezes processes while paused', async () => {
    const sb = await Sandbox.create()
    const ticker = await sb.commands.run('while :; do date +%s%3N >>ticks; sleep 0.05; done', { background: true })
    const dropped = assert.rejects(ticker.wait(), TimeoutError)
    await eventually('a tick', () => sb.commands.run('test -s ticks').catch(() => false))
    assert.deepEqual([await sb.pause(), await sb.pause(), await sb.isRunning(), (await sb.getInfo()).state], [true, false, false, 'paused'])
    const from = Date.now()
    await dropped
    await assert.rejects(sb.commands.run('true'), NotRunning)
    assert.deepEqual(await sb.getMetrics(), [])
    await sleep(500)
    const to = Date.now()
    await sb.connect()
    let ticks
    await eventually('a tick after the pause', async () => (ticks = (await sb.files.read('ticks')).trim().split('\n')).at(-1) > to)
    assert.deepEqual(ticks.filter((at) => at > from && at < to), [])
    assert.deepEqual((await sb.commands.list()).map((p) => p.pid), [ticker.pid])
    assert.ok((await left(sb)) > 200_000)
  })

  it('pauses at its timeout and resumes on use, if asked', async () => {
    const sb = await Sandbox.create({ lifecycle: { onTimeout: 'pause', autoResume: true } })
    const sleeper = await sb.commands.run('sleep 100', { background: true })
    const dropped = assert.rejects(sleeper.wait(), TimeoutError)
    await sb.setTimeout(1000)
    await dropped
    const info = await sb.getInfo()
    assert.deepEqual([info.state, info.lifecycle, await sb.isRunning()], ['paused', { onTimeout: 'pause', autoResume: true }, false])
    await sh(sb, `kill -0 ${sleeper.pid}`)
    assert.equal((await sb.getInfo()).state, 'running')
  })

  it('measures', async () => {
    const sb = await Sandbox.create()
    const [idle] = await sb.getMetrics()
    await sb.commands.run('printf -v big %30000000s; : >full; while :; do :; done', { background: true }).then((p) => p.disconnect())
    await eventually('the memory is taken', () => sb.files.exists('full'))
    const [busy] = await sb.getMetrics({ start: new Date(Date.now() - 60_000), end: new Date() })
    await assert.rejects(sb.getMetrics({ end: new Date(Date.now() - 60_000) }), /501.*no past metrics/)
    await sb.kill()
    assert.ok(busy.memUsed > idle.memUsed + 20e6 && busy.memTotal > busy.memUsed && busy.cpuUsedPct > 0, JSON.stringify([idle, busy]))
    assert.ok(busy.diskTotal > busy.diskUsed && busy.diskUsed > 0 && busy.cpuCount > 0 && Date.now() - busy.timestamp < 60_000)
  })

  it('refuses what it cannot do', async () => {
    const metadata = { case: 'refused' }
    for (const [opts, message] of [
      [{ template: 'unknown' }, /404.*--allow-image/],
      [{ template: 'base', mcp: { any: {} } }, /501.*MCP/],
      [{ iam: { tokens: { a: { audience: 'a', tokenType: 'JWT-SVID' } } } }, /501.*iam/],
      [{ volumeMounts: { '/v': 'v' } }, /501.*volumes/],
      [{ lifecycle: { onTimeout: { action: 'pause', keepMemory: false } } }, /501.*memory/],
      [{ allowInternetAccess: true }, /403.*--allow-network/],
      [{ network: { allowOut: ['a.invalid'], denyOut: ['0.0.0.0/0'] } }, /403.*--allow-egress/],
      [{ network: { egressProxy: { address: 'a.invalid:1' } } }, /501.*egressProxy/],
      [{ network: { rules: { 'a.invalid': [{}] } } }, /501.*rules/],
      [{ network: { maskRequestHost: 'a' } }, /501.*public URLs/],
      ...(docker ? [[{ template: 'bare' }, /400.*template "bare".*no user "user"/]] : []),
    ]) {
      await assert.rejects(Sandbox.create({ ...opts, metadata }), message)
    }
    assert.deepEqual(await list({ query: { metadata } }), [])
    const sb = await shared()
    await assert.rejects(sb.pause({ keepMemory: false }), /501.*memory/)
    await assert.rejects(sb.connect({ onResume: 'reboot' }), /501.*memory/)
    await assert.rejects(sb.createSnapshot(), /501.*snapshots/)
    await assert.rejects(sb.fork(), /501.*fork/)
    await assert.rejects(sb.updateNetwork({ allowOut: ['a.invalid'] }), /egress/)
  })
}
