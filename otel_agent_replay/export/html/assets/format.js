// Formats numbers as the command line does. An unknown value is shown as a dash.

const UNKNOWN = "–";
const WHOLE = new Intl.NumberFormat("en-US");
const CENTS = new Intl.NumberFormat("en-US", { minimumFractionDigits: 2, maximumFractionDigits: 2 });

const format = {
  number: (value) => (value == null ? UNKNOWN : WHOLE.format(value)),
  count: (value, noun) => `${WHOLE.format(value)} ${noun}${value === 1 ? "" : "s"}`,
  percent: (share) => (share == null ? UNKNOWN : share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`),

  dollars(amount) {
    if (amount == null) return UNKNOWN;
    if (amount > 0 && amount < 0.00005) return "<$0.0001";
    return `$${amount >= 1 || !amount ? CENTS.format(amount) : amount.toFixed(4)}`;
  },

  duration(ms) {
    if (ms == null) return UNKNOWN;
    if (ms < 1000) return `${ms.toFixed(0)} ms`;
    if (ms < 120e3) return `${(ms / 1000).toFixed(1)} s`;
    if (ms < 120 * 60e3) return `${(ms / 60e3).toFixed(0)} min`;
    const hours = ms / 3600e3;
    return hours < 48 ? `${hours.toFixed(1)} h` : `${(hours / 24).toFixed(1)} days`;
  },

  /** Formats an ISO string or milliseconds since 1970, in the reader's time zone. */
  time(moment) {
    const date = new Date(moment ?? NaN);
    const local = new Date(date - date.getTimezoneOffset() * 60e3);
    return Number.isNaN(+local) ? UNKNOWN : local.toISOString().slice(0, 19).replace("T", " ");
  },
};
