import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { it } from 'node:test'
import { FileNotFoundError, InvalidArgumentError } from '#e2b'
import { eventually, itOnce, latest, rpc, sh, shared } from './rig.mjs'

export default function () {
  it('writes and reads in every form', async () => {
    const sb = await shared()
    const written = await sb.files.write('forms/é "a" +%.txt', 'text')
    assert.deepEqual(written, { name: 'é "a" +%.txt', path: '/home/user/forms/é "a" +%.txt', type: 'file', metadata: undefined })
    assert.equal(await sh(sb, 'cat forms/*.txt'), 'text')
    await sb.files.write('~/forms/empty', '')
    assert.equal(await sb.files.read('forms/empty'), '')
    const data = randomBytes(3 << 20)
    for (const [body, opts] of [[new Blob([data])], [new Blob([data]), { gzip: true }], [new Blob([data]), { useOctetStream: true }], [new Blob([data]).stream()]]) {
      await sb.files.remove('forms/big')
      await sb.files.write('forms/big', body, opts)
      assert.ok(data.equals(await sb.files.read('forms/big', { format: 'bytes', ...opts })))
    }
    assert.equal((await sb.files.read('forms/big', { format: 'blob' })).size, data.length)
    assert.ok(data.equals(Buffer.concat(await Array.fromAsync(await sb.files.read('forms/big', { format: 'stream' })))))
    await assert.rejects(sb.files.read('forms/missing'), FileNotFoundError)
    await assert.rejects(sb.files.read('forms'), InvalidArgumentError)
  })

  it('writes a batch', async () => {
    const { files } = await shared()
    for (const gzip of [false, true]) {
      const batch = [{ path: `batch/${gzip}/deep/a`, data: 'a' }, { path: `/tmp/batch-${gzip}`, data: 'b' }]
      assert.deepEqual((await files.write(batch, { gzip })).map((f) => f.path), ['/home/user/' + batch[0].path, batch[1].path])
      for (const f of batch) assert.equal(await files.read(f.path), f.data)
    }
  })

  it('keeps metadata until the next write', async () => {
    const { files } = await shared()
    const metadata = { author: 'a b', 'x.y': '1' }
    assert.deepEqual((await files.write('meta/a', 'x', { metadata })).metadata, metadata)
    assert.deepEqual((await files.rename('meta/a', 'meta/b')).metadata, metadata)
    assert.deepEqual((await files.list('meta'))[0].metadata, metadata)
    await files.write('meta/b', 'y')
    assert.equal((await files.getInfo('meta/b')).metadata, undefined)
  })

  it('describes, lists, moves and removes', async () => {
    const sb = await shared()
    const { files } = sb
    assert.deepEqual([await files.makeDir('tree/dir'), await files.makeDir('tree/dir')], [true, false])
    await files.write('tree/dir/file', '12345')
    await sh(sb, 'ln -s dir tree/link; ln -s nowhere tree/broken; touch -d @1000000000 tree/dir/file')
    assert.deepEqual(await files.getInfo('tree/dir/file'), {
      name: 'file', type: 'file', path: '/home/user/tree/dir/file', size: 5, mode: 0o644, permissions: '-rw-r--r--',
      owner: 'user', group: 'user', modifiedTime: new Date(1e12), symlinkTarget: undefined, metadata: undefined,
      ...(latest && { symlinkTargetType: undefined }),
    })
    const brief = async (opts) => (await files.list('tree', opts)).map((e) => [e.path.slice('/home/user/tree/'.length), e.type, e.symlinkTarget])
    const top = [['broken', 'symlink', 'nowhere'], ['dir', 'dir', undefined], ['link', latest ? 'symlink' : 'dir', '/home/user/tree/dir']]
    assert.deepEqual(await brief(), top)
    if (latest) assert.deepEqual((await files.list('tree')).map((e) => e.symlinkTargetType), [undefined, undefined, 'dir'])
    assert.deepEqual(await brief({ depth: 5 }), top.toSpliced(2, 0, ['dir/file', 'file', undefined]))
    await assert.rejects(files.list('tree/dir/file'), InvalidArgumentError)
    await assert.rejects(files.makeDir('tree/dir/file'), InvalidArgumentError)
    await assert.rejects(files.list('tree/missing'), FileNotFoundError)
    await assert.rejects(files.rename('tree/missing', 'tree/other'), FileNotFoundError)
    assert.equal((await files.rename('tree/dir', 'tree/new/place')).type, 'dir')
    assert.equal(await files.exists('tree/new/place/file'), true)
    await files.remove('tree')
    assert.equal(await files.exists('tree'), false)
  })

  it('watches', async () => {
    const sb = await shared()
    await sb.files.makeDir('watched/sub')
    const [flat, deep] = [[], []]
    const handles = [
      await sb.files.watchDir('watched', (e) => flat.push(`${e.type} ${e.name}`)),
      await sb.files.watchDir('watched', (e) => deep.push(`${e.type} ${e.name} ${e.entry?.size}`), { recursive: true, includeEntry: true }),
    ]
    await sb.files.write('watched/sub/a', '12')
    await sb.files.write('watched/b', '1')
    await eventually('the writes', () => flat.includes('write b') && deep.includes('write b 1'))
    await sh(sb, 'chmod 600 watched/b; rm watched/b')
    await eventually('the removal', () => flat.includes('remove b'))
    await Promise.all(handles.map((handle) => handle.stop()))
    assert.deepEqual(flat, ['create b', 'write b', 'chmod b', 'remove b'])
    assert.deepEqual(deep.slice(0, 2), ['create sub/a 2', 'write sub/a 2'])
    await assert.rejects(sb.files.watchDir('unwatched', () => {}), FileNotFoundError)
  })

  itOnce('watches by polling', async () => {
    const sb = await shared()
    const call = (method, body) => rpc(sb, 'filesystem.Filesystem/' + method, body)
    await sb.files.makeDir('polled')
    const watcher = await call('CreateWatcher', { path: 'polled' })
    await sb.files.makeDir('polled/new')
    let events
    await eventually('an event', async () => ({ events } = await call('GetWatcherEvents', watcher)).events.length)
    assert.deepEqual(events[0], { name: 'new', type: 'EVENT_TYPE_CREATE' })
    assert.deepEqual(await call('RemoveWatcher', { watcher_id: watcher.watcherId }), {})
    assert.equal((await call('GetWatcherEvents', watcher)).code, 'not_found')
  })

  it('takes signed URLs, each for one thing', async () => {
    const sb = await shared()
    const form = new FormData()
    form.append('file', new Blob(['signed']), 'ignored')
    const status = async (...args) => (await fetch(...args)).status
    const post = { method: 'POST', body: form }
    const [up, down] = [await sb.uploadUrl('signed/a'), await sb.downloadUrl('signed/a', { useSignatureExpiration: 60 })]
    assert.equal(await status(up, post), 200)
    assert.equal(await (await fetch(down)).text(), 'signed')
    const expired = await sb.downloadUrl('signed/a', { useSignatureExpiration: -10 })
    const wrong = [up, expired, down.replace('%2Fa', '%2Fb'), down + '0', down + '&username=root', down.split('&')[0]]
    assert.deepEqual(await Promise.all([status(down, post), ...wrong.map((url) => status(url))]), Array(7).fill(401))
  })
}
