// SDK=PACKAGE node --conditions=PACKAGE main.mjs SANDBOXD [FLAG...]
import assert from 'node:assert/strict'
import fs from 'node:fs'
import { after, before, describe } from 'node:test'
import commands from './commands.mjs'
import files from './files.mjs'
import guards from './guards.mjs'
import newer from './newer.mjs'
import operator from './operator.mjs'
import { key, killAll, latest, start, stop } from './rig.mjs'
import sandboxes from './sandboxes.mjs'

describe('sandboxd', () => {
  before(() => start())
  after(async () => {
    await killAll().finally(stop)
    const log = fs.readFileSync('log', 'utf8')
    assert.ok(!log.includes(key), 'the daemon logged the key')
    assert.doesNotMatch(log, /panic|signature=/)
  })
  describe('as it starts', { concurrency: true }, () => {
    // The guards try the daemon alone, so one SDK is enough for them.
    const suites = { sandboxes, commands, files, ...(latest && { guards, newer }) }
    for (const [name, cases] of Object.entries(suites)) describe(name, { concurrency: 3 }, cases)
  })
  describe('as it restarts', operator)
})
