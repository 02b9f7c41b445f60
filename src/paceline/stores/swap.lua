-- Compare and set, over several records at once. It knows nothing of what they mean.
--   KEYS  the records, each a hash, and then the writer's receipt
--   ARGV  this swap's number, its deadline, and how long a turn to claim if it fails (both in microseconds), and then
--         for each record: the version expected, a new version ('' to leave it), its data, and when it expires
-- Success returns the time. Failure returns the time, 1 if the writer has to wait, and each record's version and data
-- (no data where the version was the one expected).

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local receipt, records, turn = KEYS[#KEYS], #KEYS - 1, tonumber(ARGV[3])

if redis.call('GET', receipt) == ARGV[1] then return now end  -- already applied, but the reply was lost

local versions, stale, wait = {}, false, now > tonumber(ARGV[2])
for i = 1, records do
  local found = redis.call('HMGET', KEYS[i], 'version', 'turn', 'until')
  versions[i] = found[1] or ''
  stale = stale or versions[i] ~= ARGV[4 * i]
  if found[2] and found[2] ~= receipt and ARGV[4 * i + 1] ~= '' then
    local left = found[3] - now
    wait = wait or (left > 0 and left <= 1000000)  -- no turn is longer, unless the clock was set back
  end
end

if stale or wait then
  local reply = {now, wait and 1 or 0}
  for i = 1, records do
    reply[2 * i + 1] = versions[i]
    reply[2 * i + 2] = versions[i] ~= ARGV[4 * i] and redis.call('HGET', KEYS[i], 'data') or ''
    if turn > 0 and not wait and versions[i] ~= '' then
      redis.call('HSET', KEYS[i], 'turn', receipt, 'until', string.format('%.0f', now + turn))
    end
  end
  return reply
end

local wrote = false
for i = 1, records do
  if ARGV[4 * i + 1] ~= '' then
    redis.call('HSET', KEYS[i], 'version', ARGV[4 * i + 1], 'data', ARGV[4 * i + 2])
    redis.call('PEXPIREAT', KEYS[i], ARGV[4 * i + 3])
    wrote = true
  end
  if turn > 0 and redis.call('HGET', KEYS[i], 'turn') == receipt then redis.call('HDEL', KEYS[i], 'turn', 'until') end
end
if wrote then redis.call('SET', receipt, ARGV[1], 'EX', 60) end
return now
