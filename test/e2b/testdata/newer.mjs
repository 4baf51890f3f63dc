// What the oldest SDK has no call or option for.
import assert from 'node:assert/strict'
import { it } from 'node:test'
import * as sdk from '#e2b'
import { eventually, list, NotRunning, sh, shared } from './rig.mjs'

const { NotFoundError, Sandbox, SandboxNotFoundError, Template } = sdk

export default function () {
  it('makes one sandbox for an idempotency key', async () => {
    const opts = { idempotencyKey: crypto.randomUUID(), metadata: { case: 'once' } }
    const [first, second] = await Promise.all([Sandbox.create(opts), Sandbox.create(opts)])
    const third = await Sandbox.create(opts)
    assert.deepEqual([second.sandboxId, third.sandboxId, await third.isRunning()], [first.sandboxId, first.sandboxId, true])
    await assert.rejects(Sandbox.create({ ...opts, timeoutMs: 1000 }), /409.*another request/)
    assert.equal((await list({ query: { metadata: opts.metadata } })).length, 1)
    const doomed = { idempotencyKey: crypto.randomUUID(), template: 'unknown' }
    for (const attempt of ['first', 'repeat']) await assert.rejects(Sandbox.create(doomed), /404: template "unknown"/, attempt)
  })

  it('has the size that it asks for, and keeps it', async () => {
    const size = { cpuCount: 1, memoryMB: 128 }
    const sb = await Sandbox.create(size)
    assert.partialDeepStrictEqual(await sb.getInfo(), size)
    assert.partialDeepStrictEqual(await sb.getMetrics(), [{ cpuCount: 1, memTotal: 128 << 20 }])
    assert.ok((await (await shared()).getInfo()).memoryMB > 128)
    await assert.rejects(sh(sb, 'exec dd if=/dev/zero of=/dev/null bs=256M count=1'), /out of memory/)
    assert.equal(await sb.pause({ strict: true, mode: 'full' }), true)
    for (const onResume of [{ cpuCount: 2 }, { memoryMB: 256 }]) await assert.rejects(sb.connect({ onResume }), /501.*another size/)
    assert.equal(await sb.isRunning(), false)
    assert.equal(await sh(await sb.connect({ onResume: size }), 'echo awake'), 'awake\n')
  })

  it('stays paused for its retention', async () => {
    const day = 86_400_000
    const lifecycle = { onTimeout: 'pause', autoResume: true, pausedRetentionMs: day }
    const sb = await Sandbox.create({ lifecycle })
    await sb.setTimeout(0)
    const paused = await sb.getInfo()
    assert.deepEqual([paused.state, paused.lifecycle, Math.round((paused.pausedExpiresAt - Date.now()) / day)], ['paused', lifecycle, 1])
    await sh(sb, 'true')
    const resumed = await sb.getInfo()
    assert.deepEqual([resumed.state, resumed.pausedExpiresAt], ['running', undefined])
    assert.ok(resumed.endAt > Date.now() && resumed.endAt < paused.pausedExpiresAt)

    const brief = await Sandbox.create({ lifecycle: { pausedRetentionMs: 1000 } })
    await brief.pause()
    await eventually('its end', () => brief.getInfo().then(() => false, (err) => err instanceof SandboxNotFoundError))
  })

  it('streams input to a command and a terminal', async () => {
    const sb = await shared()
    const cat = await sb.commands.run('cat', { background: true, stdin: true })
    const input = sb.commands.streamInput(cat.pid)
    await input.send('early ')
    await eventually('the input, while its stream is open', () => cat.stdout === 'early ')
    const words = Array.from({ length: 50 }, (_, n) => n + ' ')
    await Promise.all(words.map((word) => input.send(word)))
    await input.close()
    await cat.closeStdin()
    assert.equal((await cat.wait()).stdout, 'early ' + words.join(''))
    await assert.rejects(sb.commands.streamInput(cat.pid).close(), NotFoundError)

    const terminal = await sb.pty.create({ cols: 80, rows: 24, onData() {} })
    const keys = sb.pty.streamInput(terminal.pid)
    await keys.send('exit 7\n')
    await assert.rejects(terminal.wait(), { exitCode: 7 })
    await keys.close()
  })

  it('tells an open input stream of a pause', async () => {
    const sb = await Sandbox.create()
    const cat = await sb.commands.run('cat', { background: true, stdin: true })
    const input = sb.commands.streamInput(cat.pid)
    await input.send('a')
    await eventually('the input', () => cat.stdout === 'a')
    await Promise.all([assert.rejects(cat.wait(), NotRunning), sb.pause()])
    await eventually('the refusal', () => input.send('b').then(() => false, () => true))
    await assert.rejects(input.close(), NotRunning)
    await assert.rejects(sh(sb, 'true'), /was not found, or is paused/)
  })

  it('takes a shell, output that is not kept, and an iterable to write', async () => {
    const sb = await shared()
    let seen = ''
    const result = await sb.commands.run('echo $0', { shell: ['sh', '-c'], retainOutput: false, onStdout: (text) => (seen += text) })
    assert.deepEqual([seen, result.stdout], ['sh\n', undefined])
    await sb.files.write('iterated', (async function* () { yield* ['a', 'b'].map((text) => Buffer.from(text)) })())
    assert.equal(await sb.files.read('iterated'), 'ab')
  })

  it('refuses what it cannot do', async () => {
    const sb = await shared()
    for (const [call, message] of [
      [() => Sandbox.create({ network: { dnsServers: ['192.0.2.1'] } }), /501.*dnsServers/],
      [() => Sandbox.create({ network: { exposeLocalhostPorts: true } }), /501.*exposeLocalhostPorts/],
      [() => Sandbox.create({ network: { egressProxy: { address: 'a.invalid:1', tls: true } } }), /501.*egressProxy/],
      [() => Sandbox.create({ lifecycle: { onTimeout: { action: 'pause', mode: 'filesystem' } } }), /501.*memory/],
      [() => sb.updateNetwork({ dnsServers: ['192.0.2.1'] }), /501.*dnsServers/],
      [() => sb.pause({ mode: 'filesystem' }), /501.*memory/],
      [() => sb.setPausedRetention(3_600_000), /501.*retention/],
      [() => Template.list().nextItems(), /501.*templates/],
      [() => Template.listBuilds('base').nextItems(), /501.*templates/],
      [() => Template.getInfo('base'), /501.*templates/],
      [() => Template.delete('base'), /501.*templates/],
    ]) {
      await assert.rejects(call, message)
    }
    // These ask for what is so anyway.
    assert.equal(await (await Sandbox.create({ network: { dnsServers: [], exposeLocalhostPorts: false } })).kill(), true)
  })
}
