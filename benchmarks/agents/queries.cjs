// Prints the milliseconds of CPU that recording adds to each query: the median over rounds that take turns.
const { capture } = require("otel-agent-replay");
const { Pool } = require("pg");
const Redis = require("ioredis");

const pool = new Pool({ connectionString: process.argv[2] });
const redis = new Redis(process.argv[3]);
const SQL = "select n as id, 'customer ' || n as name, now() as seen from generate_series(1, $1) n";

async function cost(query, times) {
  const before = process.cpuUsage();
  for (let i = 0; i < times; i++) await query();
  const { user, system } = process.cpuUsage(before);
  return (user + system) / 1000 / times;
}

async function added(query, times) {
  const figures = [];
  for (let round = 0; round < 41; round++)
    figures.push((await capture(() => cost(query, times))()) - (await cost(query, times)));
  return figures.sort((a, b) => a - b)[20];
}

(async () => {
  await redis.set("greeting", "hello");
  const figures = { redis: await added(() => redis.get("greeting"), 300) };
  for (const [rows, times] of [[1, 300], [20, 100], [1000, 4], [10000, 1]])
    figures[rows] = await added(() => pool.query(SQL, [rows]), times);
  console.log(JSON.stringify(figures));
  await Promise.all([pool.end(), redis.quit()]);
})();
