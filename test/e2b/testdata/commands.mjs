import assert from 'node:assert/strict'
import { it } from 'node:test'
import { AuthenticationError, CommandExitError, InvalidArgumentError, NotFoundError, TimeoutError } from '#e2b'
import { docker, envelope, eventually, itOnce, rpc, sh, shared } from './rig.mjs'

const listed = async (sb, pid) => (await sb.commands.list()).find((p) => p.pid === pid)

export default function () {
  it('runs as user, at home', async () => {
    const sb = await shared()
    assert.equal(await sh(sb, 'echo $(whoami) $HOME $PWD $FROM_SANDBOX'), 'user /home/user /home/user outer\n')
    assert.equal(await sh(sb, 'echo $PWD $FROM_SANDBOX $(whoami)', { cwd: '/tmp', envs: { FROM_SANDBOX: 'inner' }, user: 'user' }), '/tmp inner user\n')
    await assert.rejects(sh(sb, 'true', { cwd: '/missing' }), InvalidArgumentError)
  })

  it(docker ? 'runs as another user, and through sudo' : 'refuses another user', async () => {
    const sb = await shared()
    if (!docker) return assert.rejects(sh(sb, 'true', { user: 'root' }), /has one user/)
    assert.equal(await sh(sb, 'echo $(whoami) $HOME $PWD', { user: 'root' }), 'root /root /root\n')
    const { stdout, stderr } = await sb.commands.run('sudo whoami')
    assert.deepEqual([stdout, stderr], ['root\n', ''])
    await assert.rejects(sh(sb, 'true', { user: 'stranger' }), AuthenticationError)
    assert.equal((await sb.files.write('theirs', 'x', { user: 'root' })).path, '/root/theirs')
    assert.equal((await sb.files.getInfo('theirs', { user: 'root' })).owner, 'root')
    await assert.rejects(sb.files.read('/root/theirs'), /403/)
    assert.equal(await (await fetch(await sb.downloadUrl('theirs', { user: 'root' }))).text(), 'x')
  })

  it('streams both outputs and tells a failure', async () => {
    const sb = await shared()
    const seen = { stdout: '', stderr: '' }
    const run = sb.commands.run('echo é; echo err >&2; exit 3', { onStdout: (text) => (seen.stdout += text), onStderr: (text) => (seen.stderr += text) })
    await assert.rejects(run, (err) => err instanceof CommandExitError && err.exitCode === 3 && err.error === 'exit status 3')
    assert.deepEqual(seen, { stdout: 'é\n', stderr: 'err\n' })
    assert.equal(await sh(sb, 'cat; echo no input'), 'no input\n')
  })

  itOnce('loses nothing of more output than a log holds', async () => {
    const out = await sh(await shared(), 'yes 123456789 | head -c 40000000; echo end', { timeoutMs: 600_000 }) // a busy machine outlasts the SDK's minute
    assert.deepEqual([out.length, out.slice(-14)], [40_000_004, '123456789\nend\n'])
  })

  it('ends a command at its timeout', async () => {
    const sb = await shared()
    // The SDK's timeout covers the start too, which a busy machine can outlast.
    const start = (timeoutMs) =>
      sb.commands.run('sleep 1000', { background: true, timeoutMs }).catch((err) => {
        if (err instanceof TimeoutError && timeoutMs < 60_000) return start(4 * timeoutMs)
        throw err
      })
    const p = await start(2000)
    await assert.rejects(p.wait(), TimeoutError)
    await eventually('its end', async () => !(await listed(sb, p.pid)))
  })

  it('lists, feeds and kills in the background', async () => {
    const sb = await shared()
    const script = 'cat #' + 'long '.repeat(100)
    const cat = await sb.commands.run(script, { background: true, stdin: true, envs: { A: 'b' }, cwd: '/tmp' })
    assert.deepEqual(await listed(sb, cat.pid), { pid: cat.pid, cmd: '/bin/bash', args: ['-l', '-c', script], envs: { A: 'b' }, cwd: '/tmp' })
    await cat.sendStdin('one ')
    await Promise.all([1, 2, 3].map(() => sb.commands.sendStdin(cat.pid, new TextEncoder().encode('x'))))
    await cat.closeStdin()
    assert.equal((await cat.wait()).stdout, 'one xxx')

    const sleeper = await sb.commands.run('sleep 100', { background: true })
    await assert.rejects(sleeper.sendStdin('x'), /stdin enabled/)
    assert.equal(await sleeper.kill(), true)
    await assert.rejects(sleeper.wait(), (err) => err.exitCode === -1 && /signal/.test(err.error))
    assert.equal(await sb.commands.kill(sleeper.pid), false)
    await assert.rejects(sb.commands.connect(sleeper.pid), NotFoundError)
  })

  it('reconnects, with or without the first client', async () => {
    const sb = await shared()
    for (const leaves of [true, false]) {
      const first = await sb.commands.run('echo early; read -r line; echo "$line"; echo err >&2', { background: true, stdin: true })
      await eventually('the first line', () => first.stdout === 'early\n')
      if (leaves) await first.disconnect()
      const second = await sb.commands.connect(first.pid)
      await second.sendStdin('late\n')
      const { stdout, stderr } = await second.wait()
      assert.deepEqual([stdout, stderr], ['late\n', 'err\n'])
      if (!leaves) assert.equal((await first.wait()).stdout, 'early\nlate\n')
    }
  })

  it('has terminals', async () => {
    const sb = await shared()
    let screen = ''
    const onData = (data) => void (screen += Buffer.from(data))
    const type = (pid, text) => sb.pty.sendInput(pid, Buffer.from(text))
    const first = await sb.pty.create({ cols: 90, rows: 30, onData })
    await type(first.pid, 'stty size\n')
    await eventually('the size', () => screen.includes('30 90'))
    await first.disconnect()
    const second = await sb.pty.connect(first.pid, { onData })
    await sb.pty.resize(first.pid, { cols: 100, rows: 40 })
    await type(first.pid, 'stty size; exit 0\n')
    await second.wait()
    assert.match(screen, /40 100/)

    const doomed = await sb.pty.create({ cols: 80, rows: 24, onData })
    assert.equal(await sb.pty.kill(doomed.pid), true)
    await assert.rejects(doomed.wait(), CommandExitError)
  })

  itOnce('has tags, streamed input and keepalives', async () => {
    const sb = await shared()
    const process = { tag: 'tagged' }
    const start = { process: { cmd: 'sh', args: ['-c', 'head -c 2; sleep 1.5'] }, ...process }
    const events = rpc(sb, 'process.Process/Start', envelope(start), { 'Keepalive-Ping-Interval': '1' })
    await eventually('its start', async () => (await sb.commands.list()).some((p) => p.tag === 'tagged'))
    const input = [{ start: { process } }, { data: { input: { stdin: '-w' } } }, { keepalive: {} }, { data: { input: { stdin: '/w==' } } }]
    assert.deepEqual(await rpc(sb, 'process.Process/StreamInput', Buffer.concat(input.map(envelope))), [{}, {}])
    const all = (await events).map((message) => message.event ?? message)
    assert.ok(all.some((event) => event.keepalive))
    assert.equal(all.map((event) => Uint8Array.fromBase64(event.data?.stdout ?? '').toHex()).join(''), 'fbff')
    assert.deepEqual(all.slice(-2), [{ end: { exitCode: 0, exited: true, status: 'exit status 0' } }, {}])
  })

  it('works with git', async () => {
    const { git, files } = await shared()
    await git.configureUser('Test', 'test@sandbox.invalid')
    assert.equal(await git.getConfig('user.name'), 'Test')
    await git.init('/tmp/origin', { bare: true, initialBranch: 'main' })
    await git.init('/tmp/repo', { initialBranch: 'main' })
    await files.write('/tmp/repo/a', '1')
    assert.equal((await git.status('/tmp/repo')).hasUntracked, true)
    await git.add('/tmp/repo')
    await git.commit('/tmp/repo', "it's first")
    await git.remoteAdd('/tmp/repo', 'origin', '/tmp/origin')
    await git.push('/tmp/repo', { remote: 'origin', branch: 'main' })
    await git.clone('/tmp/origin', { path: '/tmp/copy' })
    await git.pull('/tmp/copy')
    await git.createBranch('/tmp/copy', 'side')
    assert.deepEqual(await git.branches('/tmp/copy'), { branches: ['main', 'side'], currentBranch: 'side' })
    assert.equal(await files.read('/tmp/copy/a'), '1')
    await git.checkoutBranch('/tmp/copy', 'main')
    await git.deleteBranch('/tmp/copy', 'side')
    assert.deepEqual(await git.branches('/tmp/copy'), { branches: ['main'], currentBranch: 'main' })
    assert.equal(await git.remoteGet('/tmp/copy', 'origin'), '/tmp/origin')
    for (const undo of [() => git.restore('/tmp/copy', { paths: ['a'] }), () => git.reset('/tmp/copy', { mode: 'hard' })]) {
      await files.write('/tmp/copy/a', '2')
      await undo()
      assert.equal(await files.read('/tmp/copy/a'), '1')
    }
    const local = { scope: 'local', path: '/tmp/copy' }
    await git.setConfig('a.b', 'c d', local)
    assert.equal(await git.getConfig('a.b', local), 'c d')
    await git.dangerouslyAuthenticate({ username: 'me', password: 'canary', host: 'git.invalid' })
    assert.match(await sh(await shared(), 'echo url=https://git.invalid | git credential fill'), /username=me\npassword=canary/)
  })
}
