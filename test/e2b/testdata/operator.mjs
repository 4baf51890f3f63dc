import assert from 'node:assert/strict'
import { once } from 'node:events'
import http from 'node:http'
import { it } from 'node:test'
import { Sandbox } from '#e2b'
import { eventually, itOnce, killAll, list, sh, start, stop } from './rig.mjs'

export default function () {
  itOnce('keeps sandboxes, tokens, processes, pauses and timeouts through a crash', async () => {
    await killAll()
    const [running, paused, brief, dozing] = await Promise.all([{}, {}, {}, { lifecycle: { onTimeout: 'pause' } }].map((opts) => Sandbox.create(opts)))
    const cat = await running.commands.run('cat', { background: true, stdin: true })
    const broken = assert.rejects(cat.wait())
    await paused.pause()
    await Promise.all([brief.setTimeout(1000), dozing.setTimeout(1000)])
    await stop('SIGKILL')
    await broken
    await start()

    assert.equal(await paused.isRunning(), false)
    const again = await running.commands.connect(cat.pid)
    await again.sendStdin('still here')
    await again.closeStdin()
    assert.equal((await again.wait()).stdout, 'still here')
    // A listing pauses nothing, so this is the daemon's own doing.
    const want = JSON.stringify([paused, dozing].map((sb) => sb.sandboxId).sort())
    await eventually('the pause', async () => JSON.stringify((await list({ query: { state: ['paused'] } })).map((info) => info.sandboxId).sort()) === want)
    await eventually('the end', async () => (await list()).length === 3)
    assert.equal(await sh(await paused.connect(), 'echo awake'), 'awake\n')
  })

  it("maps network settings to egress, within the operator's rules", async () => {
    await using servers = new AsyncDisposableStack()
    const [first, second, forbidden] = await Promise.all([0, 1, 2].map(async () => {
      const server = servers.use(http.createServer((req, res) => res.end()).listen(0, '127.0.0.1'))
      await once(server, 'listening')
      return '127.0.0.1:' + server.address().port
    }))
    await killAll()
    await stop()
    await start('--allow-egress', first, '--allow-egress', second)
    const ask = (host) => `exec 3<>/dev/tcp/127.0.0.1/\${http_proxy##*:}; printf 'GET http://${host}/ HTTP/1.0\\r\\n\\r\\n' >&3; read -r _ status _ <&3; echo -n "$status "`
    const statuses = (sb) => sh(sb, [first, second, forbidden].map(ask).join(';'))

    const sb = await Sandbox.create({ network: { allowOut: [first], denyOut: ({ allTraffic }) => [allTraffic] } })
    assert.equal(await statuses(sb), '200 403 403 ')
    await sb.pause()
    await sb.connect()
    await sb.updateNetwork({ allowOut: [second], allowInternetAccess: false })
    assert.equal(await statuses(sb), '403 200 403 ')
    await assert.rejects(sb.updateNetwork({ allowOut: [forbidden], allowInternetAccess: false }), /403.*--allow-egress/)
    await sb.updateNetwork({ allowInternetAccess: false })
    assert.equal(await statuses(sb), '403 403 403 ')
    // The internet has no private addresses, so those have to be named.
    assert.equal(await statuses(await Sandbox.create({ allowInternetAccess: true, network: { allowOut: [second] } })), '403 200 403 ')
  })

  itOnce("sizes a sandbox within the operator's limits", async () => {
    await killAll()
    await stop()
    await start('--memory', '512m', '--cpus', '1')
    await assert.rejects(Sandbox.create({ memoryMB: 513 }), /403.*--memory/)
    await assert.rejects(Sandbox.create({ cpuCount: 2 }), /403.*--cpus/)
    assert.deepEqual(await list(), [])
  })
}
