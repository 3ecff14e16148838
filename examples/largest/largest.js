// Returns the largest number in a non-empty array.
function largest(numbers) {
  let best = 0;
  for (const number of numbers) {
    if (number > best) {
      best = number;
    }
  }
  return best;
}

module.exports = { largest };
